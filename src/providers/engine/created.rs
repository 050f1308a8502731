//! A container as its engine has created it, held against what was asked for.
//!
//! An engine's settings, or a proxy in front of it, can add to a request.

use std::collections::BTreeMap;
use std::path::PathBuf;

use cofferdam_policy::settings::Network;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::spec::Spec;

/// The part of an inspection that Docker's API and Podman's own share. Go writes an empty list as null.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Created {
    config: Config,
    host_config: HostConfig,
    mounts: Option<Vec<Mount>>,
    /// Only Podman reports this.
    bounding_caps: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Config {
    volumes: Option<BTreeMap<PathBuf, IgnoredAny>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HostConfig {
    privileged: bool,
    readonly_rootfs: bool,
    network_mode: String,
    pid_mode: String,
    ipc_mode: String,
    #[serde(rename = "UTSMode")]
    uts_mode: String,
    cap_add: Option<Vec<String>>,
    devices: Option<Vec<Device>>,
    device_requests: Option<Vec<IgnoredAny>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Device {
    path_in_container: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Mount {
    r#type: String,
    destination: PathBuf,
    #[serde(rename = "RW")]
    is_writable: bool,
}

impl Created {
    /// Names all that the container has and `spec` does not ask for.
    pub(super) fn excess(&self, spec: &Spec<'_>) -> Vec<String> {
        let host = &self.host_config;
        let mut excess = Vec::new();
        if host.privileged {
            excess.push("privileged mode".to_owned());
        }
        if !host.readonly_rootfs && spec.has_read_only_image() {
            excess.push("a writable image".to_owned());
        }
        for (name, mode) in [("pid", &host.pid_mode), ("ipc", &host.ipc_mode), ("uts", &host.uts_mode)] {
            let is_asked_for = name == "pid" && spec.beside.is_some();
            if is_shared(mode) && !is_asked_for {
                excess.push(format!("the {name} namespace {mode:?}"));
            }
        }
        let is_as_asked = match spec.network {
            Network::None | Network::Allowlist => host.network_mode == "none",
            Network::Named(name) if *name == host.network_mode => true,
            Network::Open | Network::Named(_) => !is_shared(&host.network_mode),
            Network::Host => true,
        };
        if !is_as_asked {
            excess.push(format!("the network {:?}", host.network_mode));
        }
        let asked = spec.capabilities();
        let held = self.bounding_caps.as_ref().or(host.cap_add.as_ref()).into_iter().flatten();
        let extra = held.filter(|name| !asked.iter().any(|asked| asked == name.trim_start_matches("CAP_")));
        excess.extend(extra.map(|name| format!("the capability {name}")));
        excess.extend(host.devices.iter().flatten().map(|device| format!("the device {}", device.path_in_container)));
        excess.extend(host.device_requests.iter().flatten().map(|_| "a driver's devices".to_owned()));
        let binds: BTreeMap<_, _> = spec.binds.iter().map(|bind| (PathBuf::from(&bind.target), bind)).collect();
        for mount in self.mounts.iter().flatten() {
            match binds.get(&mount.destination) {
                Some(bind) if bind.read_only && mount.is_writable => {
                    excess.push(format!("the right to write {}", bind.target));
                }
                Some(_) => {}
                None if self.is_private(mount) => {}
                None => excess.push(format!("the mount {}", mount.destination.display())),
            }
        }
        excess
    }

    /// Whether `mount` holds nothing of the host's, and goes with the container, as an image's `VOLUME` does.
    fn is_private(&self, mount: &Mount) -> bool {
        let is_declared = self.config.volumes.as_ref().is_some_and(|volumes| volumes.contains_key(&mount.destination));
        mount.r#type == "tmpfs" || (mount.r#type == "volume" && is_declared)
    }
}

/// Whether a namespace is the host's or another container's.
fn is_shared(mode: &str) -> bool {
    mode == "host" || mode.starts_with("container:") || mode.starts_with("ns:")
}
