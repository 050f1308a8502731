//! Settings that only an engine has a use for.

use std::collections::BTreeMap;
use std::path::PathBuf;

use cofferdam_os::os_path;
use serde::{Deserialize, Serialize};

use super::Sourced;
use super::origin::fill;

/// How to build the project's image.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Build {
    /// Present only if the user has consented to building it.
    pub dockerfile: Option<Sourced<Dockerfile>>,
    pub arguments: BTreeMap<String, Sourced<String>>,
    /// For the build's steps, in place of the engine's default.
    pub network: Option<Sourced<super::Network>>,
    /// Build now, even if the image exists.
    pub now: Option<Sourced<()>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dockerfile {
    #[serde(with = "os_path")]
    pub path: PathBuf,
    /// The text as it was approved. The file may have changed since.
    pub text: String,
}

impl Build {
    pub(super) fn fill_from(&mut self, mut weaker: Self) {
        fill(&mut self.dockerfile, weaker.dockerfile);
        fill(&mut self.network, weaker.network);
        fill(&mut self.now, weaker.now);
        weaker.arguments.append(&mut self.arguments);
        self.arguments = weaker.arguments;
    }
}

/// The flags of `SANDBOX_FLAGS` that have no option of their own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunFlags {
    pub runtime: Option<String>,
    pub shared_memory: Option<super::Memory>,
    pub without_selinux_label: bool,
    pub name_servers: Vec<std::net::IpAddr>,
    pub labels: BTreeMap<String, String>,
}

impl RunFlags {
    /// Merges flag by flag, so that a label from one source cannot drop another's runtime.
    pub(super) fn fill(stronger: &mut Option<Sourced<Self>>, weaker: Option<Sourced<Self>>) {
        let Some(Sourced { value: merged, .. }) = stronger else { return fill(stronger, weaker) };
        let Some(Sourced { value: mut weaker, .. }) = weaker else { return };
        fill(&mut merged.runtime, weaker.runtime);
        fill(&mut merged.shared_memory, weaker.shared_memory);
        merged.without_selinux_label |= weaker.without_selinux_label;
        merged.name_servers.extend(weaker.name_servers);
        weaker.labels.append(&mut merged.labels);
        merged.labels = weaker.labels;
    }
}

impl std::fmt::Display for RunFlags {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut flags = Vec::new();
        if let Some(runtime) = &self.runtime {
            flags.push(format!("--runtime {runtime}"));
        }
        if let Some(size) = self.shared_memory {
            flags.push(format!("--shm-size {size}"));
        }
        if self.without_selinux_label {
            flags.push("--security-opt label=disable".to_owned());
        }
        flags.extend(self.name_servers.iter().map(|server| format!("--dns {server}")));
        flags.extend(self.labels.iter().map(|(name, value)| format!("--label {name}={value}")));
        f.write_str(&flags.join(" "))
    }
}
