//! Which providers a choice allows, and in which order to try them.

use crate::error::{Error, Result};
use crate::settings::ProviderKind::{Docker, Linux, Podman};
use crate::settings::{Fallback, Origin, ProviderChoice, ProviderKind, Settings, Sourced};

/// Nothing but an explicit choice ever leads to `none`.
pub(crate) fn candidates(choice: ProviderChoice, settings: &Settings) -> Vec<ProviderKind> {
    match choice {
        ProviderChoice::Only(kind) => vec![kind],
        ProviderChoice::On => vec![Docker, Podman],
        ProviderChoice::Os => vec![Linux],
        ProviderChoice::Auto if settings.values.image.is_some() => vec![Docker, Podman],
        ProviderChoice::Auto => vec![Linux, Docker, Podman],
    }
}

/// Refuses what this kind of provider cannot do, before anything is started.
pub(crate) fn check(kind: ProviderKind, settings: &Settings) -> Result<()> {
    if kind == Linux && !cfg!(target_os = "linux") {
        return Err(Error::unavailable(format_args!("the provider {kind} runs only on Linux"), "use --provider os"));
    }
    match &settings.values.image {
        // An image in a variable or a file is meant for whenever an engine is in use.
        Some(Sourced { value, origin: Origin::Option(_) }) if !kind.is_engine() && value != "host" => {
            Err(Error::unenforceable(
                format_args!("the provider {kind} uses this machine's tools, and cannot run the image {value}"),
                "use --provider docker or podman, or leave out --image",
            ))
        }
        _ => Ok(()),
    }
}

/// What to try once all that was chosen has failed to start.
pub(crate) fn fallbacks(settings: &Settings) -> Vec<ProviderKind> {
    match settings.values.fallback.as_ref().map(|given| given.value) {
        Some(Fallback::Os) => candidates(ProviderChoice::Os, settings),
        _ => Vec::new(),
    }
}
