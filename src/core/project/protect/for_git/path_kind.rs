//! What a path that git wants to change is to the sandbox.

use std::path::Path;

use cofferdam_base::error::Result;
use cofferdam_policy::boundary::{Boundary, Exposure, git, path};

use crate::project::protect::baseline::Baseline;

pub(super) enum PathKind {
    Protected,
    /// Writable, but a mount of its own.
    Pinned,
    Forbidden,
    /// In the checkout, but outside the workspace.
    OutsideWorkspace,
    Other,
}

pub(super) fn kind_of(path: &Path, boundary: &Boundary, baseline: &Baseline) -> Result<PathKind> {
    let folder = path.parent().unwrap_or(path);
    // What is read there must be the file that the mount protects.
    let is_real_path = path.is_absolute() && path::normalize(path) == path && !folder.ancestors().any(Path::is_symlink);
    if !is_real_path {
        return Ok(PathKind::Other);
    }
    let rules = &boundary.rules;
    Ok(match (rules.exposure(path), rules.exposure_unprotected(folder)) {
        (Exposure::Read, Exposure::Write) if baseline.mount_over(path)?.is_some() => PathKind::Protected,
        (Exposure::Write, Exposure::Write) if rules.paths().any(|ruled| ruled.starts_with(path)) => PathKind::Pinned,
        (Exposure::Hidden, Exposure::Write) => PathKind::Forbidden,
        (Exposure::Read | Exposure::Hidden, _) if is_outside_workspace(path, boundary) => PathKind::OutsideWorkspace,
        _ => PathKind::Other,
    })
}

fn is_outside_workspace(path: &Path, boundary: &Boundary) -> bool {
    let Ok(name) = path.strip_prefix(&boundary.top) else { return false };
    let is_in_a_git_folder = name.iter().any(|step| step == ".git");
    !path.starts_with(&boundary.workspace) && !is_in_a_git_folder
}

/// The git folder that `path` is a control of, or is in one of.
pub(super) fn git_folder_over<'a>(path: &'a Path, baseline: &Baseline) -> Option<&'a Path> {
    path.ancestors().find(|folder| {
        let name = path.strip_prefix(folder).unwrap_or(path);
        let is_control = git::CONTROLS.iter().chain(&["gitdir"]).any(|control| name.starts_with(control));
        is_control && baseline.git_protected.contains(*folder)
    })
}
