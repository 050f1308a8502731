//! What a search for an engine starts from.

use std::path::Path;

use cofferdam_base::state::State;
use cofferdam_policy::settings::{Host, ProviderKind};

/// Where to look for an engine, and from where.
#[derive(Clone, Copy)]
pub struct Search<'a> {
    pub kind: ProviderKind,
    pub host: &'a Host,
    pub state: &'a State,
    pub workspace: Option<&'a Path>,
    /// A folder of the caller's own, for the socket of a service that has to be started.
    pub scratch: &'a Path,
}
