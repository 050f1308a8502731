//! What each source of images is given, and what it gives back.

use std::path::Path;

use cofferdam_base::notice::Observer;
use cofferdam_base::state::State;
use cofferdam_policy::settings::{ProviderKind, Settings};
use serde::{Deserialize, Serialize};

use super::config::Config;
use super::layers::Layer;

/// What finding an image needs.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub name: &'a str,
    pub settings: &'a Settings,
    pub state: &'a State,
    pub session: &'a str,
    /// The session's folder, for what is needed only on the way.
    pub scratch: &'a Path,
    pub observer: &'a Observer,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Source {
    Registry,
    Engine {
        kind: ProviderKind,
        id: String,
    },
    /// With a hash of the file's stamp.
    Archive(String),
}

/// An image whose layers are in the store.
pub(super) struct Fetched {
    pub(super) source: Source,
    pub(super) config: Config,
    pub(super) layers: Vec<Layer>,
}
