//! Settings for a sandbox that has a copy of the project, perhaps on another machine.

use std::path::PathBuf;

use cofferdam_os::os_path;
use serde::{Deserialize, Serialize};

use super::Sourced;
use super::origin::fill;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Remote {
    pub sync: Option<Sourced<bool>>,
    pub fetch: Vec<Sourced<Fetched>>,
    pub kube_context: Option<Sourced<String>>,
    pub kube_namespace: Option<Sourced<String>>,
    /// The template's text, as YAML or JSON.
    pub pod_template: Option<Sourced<String>>,
}

/// A path that is synced between the project and its copy although git ignores it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fetched(#[serde(with = "os_path")] pub PathBuf);

impl std::fmt::Display for Fetched {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.display().fmt(f)
    }
}

impl Remote {
    /// The setting that asks for a copy of the project, if there is one.
    pub fn asked_sync(&self) -> Option<&Sourced<bool>> {
        self.sync.as_ref().filter(|given| given.value)
    }

    pub(super) fn fill_from(&mut self, weaker: Self) {
        fill(&mut self.sync, weaker.sync);
        self.fetch.extend(weaker.fetch);
        fill(&mut self.kube_context, weaker.kube_context);
        fill(&mut self.kube_namespace, weaker.kube_namespace);
        fill(&mut self.pod_template, weaker.pod_template);
    }
}
