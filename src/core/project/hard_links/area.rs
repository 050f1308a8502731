//! The part of a project that commands can write, and what kinds of folder are in it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cofferdam_os::identity::Ids;
use cofferdam_policy::boundary::{Boundary, Exposure, git};

const PACKAGE_FOLDERS: [&str; 2] = ["node_modules", "site-packages"];
const GROUP_OR_OTHERS_WRITE: u16 = 0o022;

pub(super) struct Area {
    boundary: Arc<Boundary>,
    /// The paths of the rules that let commands write.
    writable: Vec<PathBuf>,
    /// The project's top, and its git folder if that is elsewhere, as far as commands can write in them.
    pub(super) roots: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FolderKind {
    /// It changes whenever a package is installed: `node_modules`, `site-packages`, `.pnpm`, or a scope such as `@types`.
    PackageList,
    /// It is somewhere in a package.
    Package,
    Git,
    Source,
}

impl Area {
    pub(super) fn of(boundary: &Arc<Boundary>) -> Self {
        let rules = &boundary.rules;
        let writable =
            rules.paths().filter(|path| rules.exposure(path) == Exposure::Write).map(Path::to_owned).collect();
        let mut area = Self { boundary: boundary.clone(), writable, roots: Vec::new() };
        let mut roots = vec![boundary.top.clone()];
        // A git folder that cannot be found has no rule that lets commands write there.
        if let Ok(Some(folder)) = git::folder_of(&boundary.top)
            && let Ok(common) = git::common_of(&folder)
            && !common.starts_with(&boundary.top)
        {
            roots.push(common);
        }
        roots.retain(|root| area.has_writable_in(root));
        area.roots = roots;
        area
    }

    pub(super) fn is_of(&self, boundary: &Arc<Boundary>) -> bool {
        Arc::ptr_eq(&self.boundary, boundary)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.roots.is_empty()
    }

    pub(super) fn top(&self) -> &Path {
        &self.boundary.top
    }

    pub(super) fn is_writable(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| path.starts_with(root)) && self.boundary.rules.exposure(path) == Exposure::Write
    }

    pub(super) fn has_writable_in(&self, folder: &Path) -> bool {
        self.boundary.rules.exposure(folder) == Exposure::Write
            || self.writable.iter().any(|path| path.starts_with(folder))
    }

    /// Whether commands could change a file with this owner and mode. Its owner can always change the mode first.
    pub(super) fn permits_change(&self, owner: u32, mode: u16) -> bool {
        let identity = &self.boundary.identity;
        identity.administrator
            || owner == identity.uid
            || owner == Ids::current().uid
            || mode & GROUP_OR_OTHERS_WRITE != 0
    }

    pub(super) fn kind_of(&self, folder: &Path) -> FolderKind {
        folder.strip_prefix(self.top()).map_or(FolderKind::Git, kind_of)
    }
}

/// `folder` is relative to the project's top.
fn kind_of(folder: &Path) -> FolderKind {
    let is_inner_list = |name: &OsStr| name == ".pnpm" || name.as_encoded_bytes().starts_with(b"@");
    let mut steps = folder.iter();
    while let Some(step) = steps.next() {
        if step == ".git" {
            return FolderKind::Git;
        }
        if PACKAGE_FOLDERS.iter().any(|name| step == *name) {
            return match (steps.next(), steps.next()) {
                (None, _) => FolderKind::PackageList,
                (Some(name), None) if is_inner_list(name) => FolderKind::PackageList,
                _ => FolderKind::Package,
            };
        }
    }
    FolderKind::Source
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_outermost_lists_of_packages_count_as_lists() {
        for (folder, kind) in [
            ("", FolderKind::Source),
            (".venv/lib", FolderKind::Source),
            (".venv/lib/python3.12/site-packages", FolderKind::PackageList),
            ("web/node_modules", FolderKind::PackageList),
            ("node_modules/.pnpm", FolderKind::PackageList),
            ("node_modules/@types", FolderKind::PackageList),
            ("node_modules/@types/node", FolderKind::Package),
            ("node_modules/.pnpm/dep@1/node_modules", FolderKind::Package),
            ("vendor/.git/objects", FolderKind::Git),
        ] {
            assert_eq!(kind_of(Path::new(folder)), kind, "{folder}");
        }
    }
}
