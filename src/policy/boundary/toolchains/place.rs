//! Finding a place of the table on this machine.

use std::path::{Path, PathBuf};

use super::table::{Part, Place, TOOLCHAINS};
use crate::boundary::path::normalize;
use crate::boundary::{Draft, Exposure, PrivateFolder};
use crate::settings::Host;

pub(super) fn parts() -> impl Iterator<Item = Part> {
    TOOLCHAINS.iter().flat_map(|toolchain| toolchain.parts).copied()
}

impl Place {
    pub(super) fn on(self, host: &Host) -> Option<PathBuf> {
        let Self(variable, usual, within) = self;
        let folder = if usual.is_empty() { host.path(variable) } else { host.path_or_home(variable, usual) };
        Some(normalize(&folder?.join(within)))
    }

    /// Within a home folder, if no variable moves it.
    pub(super) fn usual(self) -> Option<PathBuf> {
        (!self.1.is_empty()).then(|| normalize(&Path::new(self.1).join(self.2)))
    }
}

/// The name of the host's `path` within the private home, if commands find that home there.
pub(super) fn in_private_home(draft: &Draft<'_>, path: &Path) -> Option<PathBuf> {
    let home = draft.settings.host.home().filter(|_| draft.has_mounts)?;
    let name = path.strip_prefix(&home).or_else(|_| path.strip_prefix(&draft.home_inside)).ok()?;
    let is_private = draft.rules.exposure(&draft.home_inside.join(name)) == Exposure::Private(PrivateFolder::Home);
    is_private.then(|| name.to_owned())
}
