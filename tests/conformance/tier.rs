//! Which cases run on which targets.

use std::env;

use crate::Case;
use crate::support::{self, Need, TARGETS, Target};

/// A case that is not marked [`Need::Everywhere`] runs on the first of these that suits it.
const PREFERRED: [&str; 11] = [
    "linux-user",
    "linux",
    "docker-user",
    "docker",
    "bwrap-user",
    "bwrap",
    "podman-rootless",
    "podman",
    "docker-sync",
    "kubernetes",
    "seatbelt",
];

/// The provider contract runs on these.
const CONTRACT: [&str; 8] =
    ["linux-user", "linux", "linux-image", "docker-user", "bwrap-user", "podman-rootless", "docker-sync", "kubernetes"];

/// Root on an engine or on bubblewrap differs from an ordinary user only in these areas.
const AREAS_OF_THE_ACCOUNT: [&str; 8] =
    ["as_asked", "identity", "isolation", "lifetime", "limits", "own_files", "policy", "released_state"];

#[derive(Clone, Copy, PartialEq)]
pub enum Tier {
    /// The cases that run on the built-in provider and are not slow.
    Quick,
    /// Every case once, and the provider contract.
    Usual,
    /// Every case on every provider. As root, the engines and bubblewrap run those in which the account matters.
    Matrix,
    /// Every case on each target, whatever its account.
    Whole,
}

impl Tier {
    pub fn from_environment() -> Result<Self, String> {
        match env::var("COFFERDAM_TEST_TIER").as_deref() {
            Ok("quick") => Ok(Self::Quick),
            Ok("usual") => Ok(Self::Usual),
            Ok("all") => Ok(Self::Matrix),
            Ok(other) => Err(format!("COFFERDAM_TEST_TIER is quick, usual or all, and not {other}")),
            Err(_) if env::var_os("COFFERDAM_TEST_TARGETS").is_some() || support::is_full_strain() => Ok(Self::Whole),
            Err(_) => Ok(Self::Usual),
        }
    }

    pub fn runs(self, case: &Case, target: &Target) -> bool {
        if !case.suits(target) {
            return false;
        }
        let is_first = first_target(case) == Some(target.name);
        match self {
            Self::Quick => is_first && !case.needs.contains(&Need::Slow) && !target.needs_a_service(),
            Self::Usual => is_first || (case.needs.contains(&Need::Everywhere) && CONTRACT.contains(&target.name)),
            Self::Matrix if matches!(target.name, "docker" | "podman" | "bwrap") => {
                is_first || depends_on_the_account(case)
            }
            Self::Matrix | Self::Whole => true,
        }
    }
}

fn first_target(case: &Case) -> Option<&'static str> {
    PREFERRED.into_iter().find(|name| {
        TARGETS.iter().any(|target| target.name == *name && target.os == env::consts::OS && case.suits(target))
    })
}

fn depends_on_the_account(case: &Case) -> bool {
    AREAS_OF_THE_ACCOUNT.contains(&case.area())
        || case.needs.iter().any(|need| matches!(need, Need::Root | Need::RealAgents | Need::Mounts))
}
