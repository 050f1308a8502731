//! A boundary as a container's specification.
//!
//! Podman gets its own format: its copy of Docker's API joins each mount into one string and splits
//! that again, which breaks on a comma, a colon or a quote in a path.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, Mount as EngineMount, MountType,
};
use bytes::Bytes;
use cofferdam_base::error::{Error, Result};
use cofferdam_policy::boundary::path::rebase;
use cofferdam_policy::boundary::{Identity, InitialFiles, RootPowers};
use cofferdam_policy::settings::{Network, RunFlags};
use cofferdam_protocol::SUPPORT;
use cofferdam_protocol::cgroup::{CPU_PERIOD, Limit};
use cofferdam_protocol::launch::{Mount, MountKind};
use serde_json::{Value, json};

use super::initial_files::lines_of;
use crate::HOSTNAME;

/// What package managers need in order to own files and to drop to their own users.
const ADMINISTRATOR_CAPABILITIES: [&str; 7] = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID"];
/// What it takes to enter another container's mounts and add to them.
const MOUNTING_CAPABILITIES: [&str; 4] = ["DAC_READ_SEARCH", "SYS_ADMIN", "SYS_CHROOT", "SYS_PTRACE"];
/// The engines' 64 MiB is too little for browsers and data loaders. Unused, it costs nothing.
const SHARED_MEMORY: i64 = 2 << 30;
/// Where the stock `mounts.conf` of Fedora and RHEL puts the host's subscription keys.
const SECRETS: &str = "/run/secrets";
/// What a runtime with a kernel of its own, such as gVisor, mounts in ways that the guest cannot recognise.
const RUNTIME_MOUNTS: [&str; 6] =
    ["/dev", "/dev/shm", "/etc/hostname", "/etc/hosts", "/etc/resolv.conf", "/run/.containerenv"];

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Bind {
    source: String,
    pub(super) target: String,
    pub(super) read_only: bool,
}

/// One container, before it is put into Docker's format or Podman's.
#[derive(Clone, Debug)]
pub(super) struct Spec<'a> {
    pub(super) name: &'a str,
    pub(super) image: &'a str,
    /// The image's environment, as `NAME=VALUE`.
    pub(super) variables: &'a [String],
    /// The guest's arguments.
    pub(super) role: &'a [&'a str],
    pub(super) identity: &'a Identity,
    pub(super) root: RootPowers,
    pub(super) network: &'a Network,
    pub(super) limits: &'a [Limit],
    pub(super) flags: &'a RunFlags,
    pub(super) binds: Vec<Bind>,
    /// Files that the container gets in place of binds, and their archive.
    pub(super) initial_files: Option<(&'a InitialFiles, Bytes)>,
    pub(super) labels: HashMap<String, String>,
    /// For a helper: the container whose PID namespace it shares, and in which it may mount.
    pub(super) beside: Option<&'a str>,
}

/// `host_mounts` are the mount points of this machine.
pub(super) fn binds(mounts: &[Mount], host_mounts: &[PathBuf]) -> Result<Vec<Bind>> {
    // The image `host` holds the links itself.
    let mut mounts: Vec<_> = mounts.iter().filter(|mount| mount.kind != MountKind::Link).cloned().collect();
    // An engine makes only the top of a mount read-only, so other disks below it get mounts of their own.
    for outer in mounts.clone().iter().filter(|mount| mount.kind == MountKind::ReadOnly) {
        for source in host_mounts {
            let Some(target) = rebase(source, &outer.source, &outer.target) else { continue };
            let is_nearer =
                |mount: &&Mount| mount.target.starts_with(&outer.target) && target.starts_with(&mount.target);
            let shows_disk_read_only = |mount: &Mount| {
                mount.target != target && mount.kind == MountKind::ReadOnly && source.starts_with(&mount.source)
            };
            if target != outer.target && mounts.iter().filter(is_nearer).all(shows_disk_read_only) {
                mounts.push(Mount::new(target, source, MountKind::ReadOnly));
            }
        }
    }
    let bind = |mount: &Mount| {
        Ok(Bind {
            source: text(&mount.source)?,
            target: text(&mount.target)?,
            read_only: mount.kind != MountKind::ReadWrite,
        })
    };
    mounts.iter().map(bind).collect()
}

fn text(path: &Path) -> Result<String> {
    path.to_str().map(str::to_owned).ok_or_else(|| {
        let message = format!("an engine cannot mount {}: its name is not UTF-8", path.display());
        Error::unenforceable(message, "rename it, or use --provider os")
    })
}

fn strings(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}

impl Spec<'_> {
    /// A copy of the project is in the container's own layer.
    pub(super) fn has_read_only_image(&self) -> bool {
        !self.identity.writes_image && self.initial_files.is_none()
    }

    fn user(&self) -> String {
        format!("{}:{}", self.identity.uid, self.identity.gid)
    }

    /// The supplementary groups. A rootless engine has no ids for those.
    fn groups(&self) -> Vec<String> {
        if self.root != RootPowers::Real {
            return Vec::new();
        }
        self.identity.groups.iter().map(u32::to_string).collect()
    }

    /// The guest listens on ports such as 53 and 443, and has no capability to do so with.
    fn sysctls(&self) -> HashMap<String, String> {
        if *self.network == Network::Host {
            return HashMap::new();
        }
        let mut sysctls = HashMap::from([("net.ipv4.ip_unprivileged_port_start".to_owned(), "0".to_owned())]);
        // Docker before version 26 takes `::1` away. A kernel without IPv6 would refuse this setting, and with a copy
        // the kernel may be another machine's.
        if self.initial_files.is_none() && Path::new("/proc/sys/net/ipv6/conf/lo").exists() {
            sysctls.insert("net.ipv6.conf.lo.disable_ipv6".to_owned(), "0".to_owned());
        }
        sysctls
    }

    pub(super) fn capabilities(&self) -> Vec<String> {
        match self.beside {
            Some(_) => strings(&MOUNTING_CAPABILITIES),
            None if self.identity.administrator => strings(&ADMINISTRATOR_CAPABILITIES),
            None => Vec::new(),
        }
    }

    fn shared_memory(&self) -> i64 {
        self.flags.shared_memory.map_or(SHARED_MEMORY, |size| size.bytes() as i64)
    }

    /// Our labels come last, so that no flag can hide a container from `prune`.
    fn all_labels(&self) -> HashMap<String, String> {
        self.flags.labels.clone().into_iter().chain(self.labels.clone()).collect()
    }

    /// Podman refuses name servers for a container without a network.
    fn name_servers(&self) -> Option<Vec<String>> {
        let servers = &self.flags.name_servers;
        if servers.is_empty() || *self.network == Network::None {
            return None;
        }
        Some(servers.iter().map(ToString::to_string).collect())
    }

    /// Where to mount an empty folder over [`SECRETS`], since Podman leaves out a default mount only where it is given
    /// another. `None` if a grant decides what is there.
    fn secrets_mask(&self) -> Option<&'static str> {
        let overlaps =
            |bind: &Bind| Path::new(SECRETS).starts_with(&bind.target) || Path::new(&bind.target).starts_with(SECRETS);
        if self.binds.iter().any(overlaps) { None } else { Some(SECRETS) }
    }

    /// Every mount that a container of Podman's has at our request. `host_mounts` come along with a bind above them.
    pub(super) fn mount_points(&self, host_mounts: &[PathBuf]) -> Vec<PathBuf> {
        let mut points: Vec<_> = self.secrets_mask().into_iter().map(PathBuf::from).collect();
        if self.flags.runtime.is_some() {
            points.extend(RUNTIME_MOUNTS.map(PathBuf::from));
        }
        for Bind { source, target, .. } in &self.binds {
            points.push(target.into());
            points.extend(host_mounts.iter().filter_map(|disk| rebase(disk, source.as_ref(), target.as_ref())));
        }
        points
    }

    fn docker_host_config(&self) -> HostConfig {
        let mount = |bind: &Bind| EngineMount {
            typ: Some(MountType::BIND),
            source: Some(bind.source.clone()),
            target: Some(bind.target.clone()),
            read_only: Some(bind.read_only),
            ..EngineMount::default()
        };
        let mut security_options = strings(&["no-new-privileges"]);
        if self.flags.without_selinux_label {
            security_options.push("label=disable".into());
        }
        if self.beside.is_some() {
            // The engine's own profile forbids mounting.
            security_options.push("apparmor=unconfined".into());
        }
        let mut host_config = HostConfig {
            pid_mode: self.beside.map(|container| format!("container:{container}")),
            mounts: Some(self.binds.iter().map(mount).collect()),
            readonly_rootfs: Some(self.has_read_only_image()),
            network_mode: Some(if *self.network == Network::Open { "bridge".into() } else { self.network.to_string() }),
            sysctls: Some(self.sysctls()),
            ipc_mode: Some("private".into()),
            // A daemon that remaps users would give the project's files to a stranger.
            userns_mode: Some("host".into()),
            group_add: Some(self.groups()),
            cap_drop: Some(strings(&["ALL"])),
            cap_add: Some(self.capabilities()),
            security_opt: Some(security_options),
            runtime: self.flags.runtime.clone(),
            dns: self.name_servers(),
            shm_size: Some(self.shared_memory()),
            init: Some(false),
            auto_remove: Some(true),
            // The stream is the protocol. Logging it would store every command's output.
            log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
            ..HostConfig::default()
        };
        // Docker mounts its own files over `resolv.conf` and `hosts`, so their lines go in as settings.
        if let Some((initial_files, _)) = self.initial_files {
            let servers = lines_of(initial_files, "resolv.conf").into_iter().flat_map(|(_, servers)| servers);
            host_config.dns.get_or_insert_default().extend(servers.map(str::to_owned));
            let mut hosts = Vec::new();
            for (address, names) in lines_of(initial_files, "hosts") {
                hosts.extend(names.iter().map(|name| format!("{name}:{address}")));
            }
            host_config.extra_hosts = Some(hosts);
        }
        for limit in self.limits {
            match *limit {
                Limit::Memory(bytes) => {
                    host_config.memory = Some(bytes as i64);
                    // This counts memory and swap together.
                    host_config.memory_swap = Some(bytes as i64);
                }
                Limit::Cpu(quota) => {
                    host_config.cpu_quota = Some(quota as i64);
                    host_config.cpu_period = Some(CPU_PERIOD as i64);
                }
                Limit::Pids(count) => host_config.pids_limit = Some(count as i64),
            }
        }
        host_config
    }

    pub(super) fn for_docker(&self) -> ContainerCreateBody {
        ContainerCreateBody {
            image: Some(self.image.into()),
            entrypoint: Some(vec![format!("{SUPPORT}/guest")]),
            cmd: Some(strings(self.role)),
            user: Some(self.user()),
            hostname: Some(HOSTNAME.into()),
            working_dir: Some("/".into()),
            labels: Some(self.all_labels()),
            healthcheck: Some(HealthConfig { test: Some(strings(&["NONE"])), ..HealthConfig::default() }),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            open_stdin: Some(true),
            // With AutoRemove, this is what removes the container when we are killed.
            stdin_once: Some(true),
            host_config: Some(self.docker_host_config()),
            ..ContainerCreateBody::default()
        }
    }

    fn podman_mounts(&self) -> Vec<Value> {
        let mount = |bind: &Bind| {
            let options = ["rbind", if bind.read_only { "ro" } else { "rw" }];
            json!({ "type": "bind", "source": bind.source, "destination": bind.target, "options": options })
        };
        let mut mounts: Vec<_> = self.binds.iter().map(mount).collect();
        if let Some(target) = self.secrets_mask() {
            let options = ["notmpcopyup", "noexec", "mode=755", "size=64k"];
            mounts.push(json!({ "type": "tmpfs", "source": "tmpfs", "destination": target, "options": options }));
        }
        // Podman 5 makes its own `/dev/shm` read-only along with the image.
        let size = format!("size={}", self.shared_memory());
        let options = ["notmpcopyup", "rw", "noexec", "nosuid", "nodev", "mode=1777", &size];
        mounts.push(json!({ "type": "tmpfs", "source": "shm", "destination": "/dev/shm", "options": options }));
        mounts
    }

    fn podman_limits(&self) -> Option<HashMap<&'static str, Value>> {
        let resource = |limit: &Limit| match *limit {
            Limit::Memory(bytes) => ("memory", json!({ "limit": bytes, "swap": bytes })),
            Limit::Cpu(quota) => ("cpu", json!({ "quota": quota, "period": CPU_PERIOD })),
            Limit::Pids(count) => ("pids", json!({ "limit": count })),
        };
        let resources: HashMap<_, _> = self.limits.iter().map(resource).collect();
        if resources.is_empty() { None } else { Some(resources) }
    }

    /// What is left unsaid here, Podman takes from `containers.conf`.
    pub(super) fn for_podman(&self) -> Value {
        let variables = self.variables.iter().filter_map(|variable| variable.split_once('='));
        let variables: HashMap<_, _> = [("container", "podman")].into_iter().chain(variables).collect();
        let keeps_id = self.root == RootPowers::Mapped && self.identity.uid != 0;
        let (network_mode, networks) = match self.network {
            Network::None | Network::Allowlist => ("none", Value::Null),
            Network::Host => ("host", Value::Null),
            Network::Open if self.root == RootPowers::Real => ("bridge", Value::Null),
            // slirp4netns or pasta, whichever it has.
            Network::Open => ("default", Value::Null),
            Network::Named(name) => ("bridge", json!({ name: {} })),
        };
        let mut body = json!({
            "resource_limits": self.podman_limits(),
            "name": self.name,
            "image": self.image,
            "entrypoint": [format!("{SUPPORT}/guest")],
            "command": self.role,
            "user": self.user(),
            "userns": { "nsmode": if keeps_id { "keep-id" } else { "host" } },
            "hostname": HOSTNAME,
            "work_dir": "/",
            "labels": self.all_labels(),
            "mounts": self.podman_mounts(),
            "read_only_filesystem": self.has_read_only_image(),
            "image_volume_mode": "ignore",
            "netns": { "nsmode": network_mode },
            "Networks": networks,
            "ipcns": { "nsmode": "private" },
            "sysctl": self.sysctls(),
            "cap_drop": ["ALL"],
            "cap_add": self.capabilities(),
            "no_new_privileges": true,
            "shm_size": self.shared_memory(),
            "oci_runtime": self.flags.runtime,
            "dns_server": self.name_servers(),
            "selinux_opts": self.flags.without_selinux_label.then_some(["disable"]),
            "stdin": true,
            "remove": true,
            "systemd": "false",
            "httpproxy": false,
            "manage_password": false,
            "use_image_hosts": true,
            "healthconfig": { "Test": ["NONE"] },
            "log_configuration": { "driver": "none" },
        });
        // A second `json!`, since a longer one would pass the compiler's recursion limit.
        let pid_namespace = match self.beside {
            Some(container) => json!({ "nsmode": "container", "value": container }),
            None => json!({ "nsmode": "private" }),
        };
        let overrides = json!({
            "pidns": pid_namespace,
            "apparmor_profile": self.beside.map(|_| "unconfined"),
            "read_write_tmpfs": false,
            "unsetenvall": true,
            "groups": self.groups(),
            "envhost": false,
            "env": variables,
            "privileged": false,
            "init": false,
            "sdnotifyMode": "ignore",
            "utsns": { "nsmode": "private" },
            "network_options": { "slirp4netns": ["allow_host_loopback=false"] },
        });
        if let (Value::Object(body), Value::Object(overrides)) = (&mut body, overrides) {
            body.extend(overrides);
        }
        body
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn run_flags_reach_both_formats_and_leave_our_labels() {
        let flags = RunFlags {
            runtime: Some("runsc".into()),
            shared_memory: "8m".parse().ok(),
            without_selinux_label: true,
            name_servers: vec![[127, 0, 0, 9].into()],
            labels: [("ours".into(), "taken".into()), ("theirs".into(), "1".into())].into(),
        };
        let spec = Spec {
            name: "name",
            image: "image",
            variables: &[],
            role: &[],
            identity: &Identity {
                uid: 1,
                gid: 1,
                groups: Vec::new(),
                name: String::new(),
                administrator: false,
                writes_image: false,
                is_images_own: false,
            },
            root: RootPowers::Real,
            network: &Network::Open,
            limits: &[],
            flags: &flags,
            binds: Vec::new(),
            initial_files: None,
            labels: [("ours".into(), "kept".into())].into(),
            beside: None,
        };
        let (docker, podman) = (json!(spec.for_docker()), spec.for_podman());
        for (in_docker, in_podman, value) in [
            ("/HostConfig/Runtime", "/oci_runtime", json!("runsc")),
            ("/HostConfig/ShmSize", "/shm_size", json!(8 << 20)),
            ("/HostConfig/Dns", "/dns_server", json!(["127.0.0.9"])),
            ("/Labels", "/labels", json!({ "ours": "kept", "theirs": "1" })),
        ] {
            assert_eq!([docker.pointer(in_docker), podman.pointer(in_podman)], [Some(&value); 2]);
        }
        assert!(podman["mounts"].to_string().contains("size=8388608"), "{podman}");
        assert_eq!(docker["HostConfig"]["SecurityOpt"], json!(["no-new-privileges", "label=disable"]));
        assert_eq!(podman["selinux_opts"], json!(["disable"]));
    }

    #[test]
    fn disks_below_a_read_only_mount_are_read_only_too_unless_covered() {
        let mount = |target: &str, source: &str, kind| Mount::new(target, source, kind);
        let mounts = [
            mount("/data", "/data", MountKind::ReadOnly),
            mount("/data/secret", "/state/cover", MountKind::ReadOnly),
            mount("/data/work", "/data/work", MountKind::ReadWrite),
        ];
        let disks = ["/", "/data", "/data/disk", "/data/disk/inner", "/data/secret/disk", "/data/work/disk"];
        let added = binds(&mounts, &disks.map(PathBuf::from)).unwrap().split_off(mounts.len());
        let read_only = |path: &str| Bind { source: path.into(), target: path.into(), read_only: true };
        assert_eq!(added, [read_only("/data/disk"), read_only("/data/disk/inner")]);
    }
}
