//! Settings that a command may have written: which of them do no harm, and which are not to be obeyed.

use std::path::{Path, PathBuf};

use cofferdam_base::error::Result;
use cofferdam_base::files::{decode_text, digest, look_at};
use cofferdam_os::stamp::FileId;

use super::dialect::{Author, SourceReader, dotenv, ours};
use super::directive::Entry;
use super::tree::Node;
use super::{Host, ListAllowRules, Origin, RuleFile, Tier, canonical};

pub const FOLDER: &str = "commands-settings";

/// Whether `content`, at `file` in the project, is one of Cofferdam's own files and can only take access away.
/// A choice of provider, image or limit does not count as a denial.
pub fn only_denies(
    file: &Path,
    content: &[u8],
    workspace: &Path,
    host: &Host,
    list_allow_rules: ListAllowRules,
) -> bool {
    let Ok(name) = file.strip_prefix(workspace.join(".cofferdam")) else { return false };
    let Ok(text) = decode_text(content) else { return false };
    if name.parent() == Some(Path::new("policies")) && name.extension().is_some_and(|it| it == "toml") {
        let file = RuleFile { path: file.to_owned(), text, tier: Tier::Project, origin: Origin::Default };
        return list_allow_rules(&file).is_ok_and(|allowing| allowing.is_empty());
    }
    let mut reader = SourceReader::new(host, workspace, Author::Project);
    let is_read = Node::parse_toml(file, &text).and_then(|root| ours::read(&mut reader, &root)).is_ok();
    name == "config.toml" && is_read && reader.entries.iter().all(|entry| entry.value.denies())
}

/// The marker file, in the state folder, which records that a command wrote the settings in this `.env` file.
/// `None` if the file has no settings for Cofferdam.
pub fn marker_file_for(file: &Path, workspace: &Path, host: &Host) -> Option<PathBuf> {
    let mut reader = SourceReader::new(host, workspace, Author::Project);
    // An unreadable file needs no marker: it stops every call with its own error.
    dotenv::read(&mut reader, file).ok()?;
    marker_file(host, workspace, &reader.entries)
}

/// The name is a hash of the entries and of the project folder's identity, so the marker outlasts a rename.
fn marker_file(host: &Host, workspace: &Path, entries: &[Entry]) -> Option<PathBuf> {
    if entries.is_empty() {
        return None;
    }
    let project = FileId::of(workspace).ok().flatten().map(|id| id.name()).unwrap_or_default();
    let forms = entries.iter().map(|entry| canonical::form(&entry.value).to_string());
    Some(host.state_folder().join(FOLDER).join(&digest(forms.chain([project]))[..32]))
}

pub(super) fn is_written_by_command(host: &Host, workspace: &Path, entries: &[Entry]) -> Result<bool> {
    match marker_file(host, workspace, entries) {
        Some(file) => Ok(look_at(&file)?.is_some()),
        None => Ok(false),
    }
}
