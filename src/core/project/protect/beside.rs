//! Work that a command put beside a project which lies directly in the home folder, or in `/tmp`.
//!
//! That folder is the session's own and has to be writable, so the write cannot be refused. But it is not
//! where the user thinks, and would end with the session.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cofferdam_base::notice::{Goal, Notice};
use cofferdam_base::remedy::{Key, Remedy};
use cofferdam_os::portable::{Details, symlink_details};
use cofferdam_os::stamp::{CLOCK_LAG, born};

use crate::outcome::{Denial, DenialKind};
use crate::project::quarantine::Quarantine;
use crate::state::State;

const MAX_NAMES: usize = 64;

/// The names in `parent` that the command reached from the project: by `../` in its line, or as new worktrees.
pub(in crate::project) fn candidates(line: &str, new_checkouts: &[PathBuf], parent: &Path) -> BTreeSet<OsString> {
    let ends_name = |c: char| c.is_whitespace() || "/\"'`;&|()<>".contains(c);
    let named = line.split("../").skip(1).filter_map(|rest| rest.split(ends_name).next());
    let named = named.filter(|name| !name.is_empty() && !name.starts_with('.')).map(OsString::from);
    // In /tmp a worktree is meant to be temporary, unless the line says otherwise.
    let worktrees = new_checkouts.iter().filter(|checkout| checkout.parent() == Some(parent) && parent != "/tmp");
    named.chain(worktrees.filter_map(|checkout| checkout.file_name().map(OsString::from))).take(MAX_NAMES).collect()
}

/// Moves what the command made at `private` to quarantine, from where it can be restored to `meant`.
pub(in crate::project) fn rescue(
    private: &Path,
    meant: &Path,
    began: SystemTime,
    state: &State,
) -> Option<(Notice, Denial)> {
    // The mount point of an allowed path has the same name as what it shows.
    let is_mount_point = |found: &Details| {
        meant.exists() && (found.len() == 0 || private.read_dir().is_ok_and(|mut it| it.next().is_none()))
    };
    symlink_details(private).ok().filter(|found| born(found) + CLOCK_LAG >= began && !is_mount_point(found))?;
    let shown = shell_words::quote(&meant.to_string_lossy()).into_owned();
    let fate = match Quarantine::of(state).take(private, meant) {
        Ok(id) => format!("`cofferdam quarantine restore {id}` puts it there"),
        Err(error) => format!("it will end with the session ({error})"),
    };
    let rule = "it is beside the project, and no option allows it (default)".to_owned();
    let remedy = Remedy::words("make the folder outside the sandbox, and use ")
        .then(Remedy::set(Key::AllowWrite, meant.display()));
    let notice = Notice::warning(format_args!("{shown} was not written, since it is beside the project: {fate}"))
        .with_remedy(Goal::Allow, remedy.clone());
    Some((notice, Denial { kind: DenialKind::Path, target: meant.display().to_string(), rule, remedy }))
}
