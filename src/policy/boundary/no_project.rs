//! The boundary of `--no-project`, in which the image is the whole world.

use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, Result};

use super::{Abilities, Identity, Tools};
use crate::settings::{ExecutionPolicy, Origin, Settings};

/// Refuses a provider without an image of its own, and options that are about the host's files.
pub(super) fn check(settings: &Settings, policy: &ExecutionPolicy, abilities: &Abilities) -> Result<()> {
    if abilities.tools == Tools::Host {
        return Err(Error::unenforceable(
            "--no-project needs an image",
            "name one with --image, on linux, docker, podman or kubernetes",
        ));
    }
    let grants = policy.paths.iter().filter(|rule| rule.effect.is_grant()).map(|rule| &rule.origin);
    let read_only = policy.read_only.iter().filter(|given| given.value).map(|given| &given.origin);
    let denials = policy.paths.iter().filter(|rule| matches!(rule.origin, Origin::Option(_))).map(|rule| &rule.origin);
    let script = settings.values.bashrc.iter().map(|given| &given.origin);
    match grants.chain(read_only).chain(denials).chain(script).next() {
        Some(origin) => Err(Error::unenforceable(
            format_args!("{origin} is about the host's files, and --no-project has none"),
            "leave out one of the two",
        )),
        None => Ok(()),
    }
}

/// Where commands start.
pub(super) fn working_folder(abilities: &Abilities) -> PathBuf {
    Path::new("/").join(&abilities.image_defaults.folder)
}

/// The image's own variables win over this one.
pub(super) fn home<'a>(identity: &Identity, abilities: &'a Abilities) -> &'a str {
    let Tools::Image(accounts) = &abilities.tools else { return "/" };
    accounts.home_of(identity.uid).unwrap_or("/")
}
