//! Settings that a command may have written: which of them do no harm, and which are not to be obeyed.

use std::path::{Path, PathBuf};

use cofferdam_base::error::Result;
use cofferdam_base::files::{decode_text, digest, look_at};
use cofferdam_os::stamp::FileId;

use super::dialect::{Author, Reading, dotenv, ours};
use super::directive::Entry;
use super::tree::Node;
use super::{Host, ListAllowRules, Origin, RuleFile, Tier, canonical};

pub const FOLDER: &str = "commands-settings";

/// Whether `content`, at `file` in the project, is one of Cofferdam's own files and can only take away.
/// A choice of provider, image or limit is more than that.
pub fn only_denies(file: &Path, content: &[u8], workspace: &Path, host: &Host, list: ListAllowRules) -> bool {
    let (Ok(name), Ok(text)) = (file.strip_prefix(workspace.join(".cofferdam")), decode_text(content)) else {
        return false;
    };
    if name.parent() == Some(Path::new("policies")) && name.extension().is_some_and(|it| it == "toml") {
        let file = RuleFile { path: file.to_owned(), text, tier: Tier::Project, origin: Origin::Default };
        return list(&file).is_ok_and(|allowing| allowing.is_empty());
    }
    let mut reading = Reading::new(host, workspace, Author::Project);
    let is_read = Node::parse_toml(file, &text).and_then(|root| ours::read(&mut reading, &root)).is_ok();
    name == "config.toml" && is_read && reading.entries.iter().all(|entry| entry.value.denies())
}

/// The file in the state folder that marks what this `.env` file says to us as a command's. None if it says nothing.
pub fn mark_for(file: &Path, workspace: &Path, host: &Host) -> Option<PathBuf> {
    let mut reading = Reading::new(host, workspace, Author::Project);
    // One that cannot be read stops every call, with its own error.
    dotenv::read(&mut reading, file).ok()?;
    mark(host, workspace, &reading.entries)
}

/// Goes by the identity of the project's folder, so that it outlasts a rename.
fn mark(host: &Host, workspace: &Path, entries: &[Entry]) -> Option<PathBuf> {
    if entries.is_empty() {
        return None;
    }
    let project = FileId::of(workspace).ok().flatten().map(|id| id.name()).unwrap_or_default();
    let forms = entries.iter().map(|entry| canonical::form(&entry.value).to_string());
    Some(host.state_folder().join(FOLDER).join(&digest(forms.chain([project]))[..32]))
}

pub(super) fn is_a_commands(host: &Host, workspace: &Path, entries: &[Entry]) -> Result<bool> {
    match mark(host, workspace, entries) {
        Some(file) => Ok(look_at(&file)?.is_some()),
        None => Ok(false),
    }
}
