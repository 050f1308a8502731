//! Which paths the journal knows only by name.

use std::path::Path;

use cofferdam_os::folder::Kind;
use cofferdam_os::portable::OsStrExt;

use super::checkouts::Level;
use super::model::Skipped;
use super::scope::Scope;

const MAX_DEPTH: usize = 200;
const MAX_PATH: usize = 3_000;

/// A path that a scan has come to.
pub(super) struct Candidate<'a> {
    pub(super) path: &'a Path,
    pub(super) kind: Kind,
    pub(super) depth: usize,
    /// What git says of its folder. None in a git folder.
    pub(super) level: Option<&'a Level>,
    /// Whether it is recorded even if git ignores it.
    pub(super) stays_recorded: bool,
}

impl Candidate<'_> {
    pub(super) fn reason_to_skip(&self, scope: &Scope) -> Option<Skipped> {
        // The project's top has no name.
        let name = self.path.file_name()?;
        let is_folder = self.kind == Kind::Folder;
        if scope.forbids(self.path, is_folder) {
            return Some(Skipped::Forbidden);
        }
        if self.kind == Kind::Other || self.depth > MAX_DEPTH || self.path.as_os_str().len() > MAX_PATH {
            return Some(Skipped::Other);
        }
        match self.level {
            None if !is_folder && is_gits_draft(self.path) => Some(Skipped::Other),
            Some(_) if self.stays_recorded || name == ".git" => None,
            Some(level) if level.leaves_out(&scope.real(self.path), is_folder) => Some(Skipped::Ignored),
            Some(_) | None => None,
        }
    }
}

/// Whether the file at `path`, in a git folder, is only there while git works.
fn is_gits_draft(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_bytes();
    let is_temporary = name.starts_with(b"tmp_") || name == b"gc.pid";
    // A branch may have such a name, though none that ends in `.lock`.
    name.ends_with(b".lock") || (is_temporary && !path.iter().any(|step| step == "refs"))
}
