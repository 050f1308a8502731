//! A directive is one setting from one source. Every dialect is parsed into directives.

use std::fmt::{self, Display};
use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use super::engine::{Dockerfile, RunFlags};
use super::network::{Domain, HostAlias, Publication};
use super::{
    AllowRule, Cpus, EnvFiles, EnvRule, Fallback, Fetched, HostCommand, Layer, Memory, Mode, Network, Origin,
    PathEffect, PathRule, ProviderChoice, ProviderKind, RulePath, SecretRoute, Sourced, SshAgent, User,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Directive {
    Provider(ProviderChoice),
    /// The tool that this source belongs to gives its sandbox the network, unless told otherwise.
    OpenByDefault,
    Fallback(Fallback),
    Image(String),
    Dockerfile(Dockerfile),
    BuildArgument(String, String),
    BuildNetwork(Network),
    Bashrc(String),
    /// A project's own Seatbelt profile, which is only read here so that trust covers it.
    SeatbeltProfile(String),
    User(User),
    /// Whether an engine's commands run as root.
    EngineRoot(bool),
    RunFlags(RunFlags),
    Memory(Memory),
    Cpus(Cpus),
    Pids(NonZeroU32),
    Disk(Memory),
    Timeout(Duration),
    Path(PathRule),
    ReadOnly(bool),
    Gitignored(bool),
    EnvFiles(EnvFiles),
    EnvKeep(String),
    Ask(bool),
    HostCommand(HostCommand),
    Fresh(bool),
    CacheLimit(Memory),
    Track(bool),
    TrackLimit(Memory),
    Generated(String),
    TrackAlso(String),
    Env(EnvRule),
    Network(Network),
    AllowDomain(Domain),
    DenyDomain(Domain),
    HostPort(NonZeroU16),
    AddHost(HostAlias),
    Publish(Publication),
    Secret(SecretRoute),
    SshAgent(bool),
    ProxyCommand(String),
    Mode(Mode),
    Rules(RulePath),
    /// One of a project's allow rules, which is only here so that trust covers it.
    AllowRule(AllowRule),
    Sync(bool),
    Fetch(Fetched),
    KubeContext(String),
    KubeNamespace(String),
    PodTemplate(String),
}

/// A directive with its origin.
pub type Entry = Sourced<Directive>;

/// Switches the sandbox off.
pub(super) const OFF: Directive = Directive::Provider(ProviderChoice::Only(ProviderKind::None));

impl Directive {
    /// Whether an untrusted project may set this, because it allows no more than the user's own settings do.
    pub(super) fn only_tightens(&self, user: &Layer) -> bool {
        fn at_most<T: PartialOrd>(asked: &T, current: &Option<Sourced<T>>) -> bool {
            current.as_ref().is_none_or(|current| *asked <= current.value)
        }
        match self {
            _ if *self == OFF => false,
            // Kubernetes would send the project to another machine.
            Self::Provider(choice @ ProviderChoice::Only(ProviderKind::Kubernetes)) => {
                user.provider.as_ref().is_some_and(|current| current.value == *choice)
            }
            Self::Provider(choice) => {
                user.provider.as_ref().is_none_or(|current| current.value.is_off_or_auto() || current.value == *choice)
            }
            Self::Image(image) => {
                user.image.as_ref().is_none_or(|current| current.value == *image) && user.build.dockerfile.is_none()
            }
            Self::Disk(size) => at_most(size, &user.limits.disk),
            Self::Memory(memory) => at_most(memory, &user.limits.memory),
            Self::Cpus(cpus) => at_most(cpus, &user.limits.cpus),
            Self::Pids(pids) => {
                pids.get()
                    <= user.limits.pids.as_ref().map_or(super::limits::DEFAULT_PIDS, |current| current.value.get())
            }
            Self::Timeout(timeout) => at_most(timeout, &user.timeout),
            Self::Path(rule) => !rule.effect.is_grant(),
            Self::ReadOnly(on) => *on || !user.policy.is_read_only(),
            Self::Gitignored(on) => *on || !user.policy.forbids_gitignored(),
            Self::EnvFiles(treatment) => {
                *treatment == EnvFiles::Forbidden || *treatment == user.policy.env_file_treatment()
            }
            Self::Fresh(on) => *on || user.fresh.as_ref().is_none_or(|current| !current.value),
            Self::CacheLimit(size) => size.bytes() <= user.cache_limit(),
            Self::Track(on) => *on && user.track.as_ref().is_none_or(|current| current.value),
            Self::Fallback(fallback) => *fallback == Fallback::Fail,
            Self::EngineRoot(root) => !root,
            Self::SshAgent(on) | Self::Ask(on) => !on,
            Self::Network(network) => *network == Network::None,
            // Another mode may leave a denial out.
            Self::Mode(mode) => *mode == user.mode.as_ref().map_or(Mode::Default, |current| current.value),
            Self::DenyDomain(_) | Self::Env(EnvRule::Remove(_)) | Self::TrackAlso(_) => true,
            _ => false,
        }
    }

    /// Whether it takes access away, whatever else is set.
    pub(super) fn denies(&self) -> bool {
        match self {
            Self::Path(rule) => !rule.effect.is_grant(),
            Self::ReadOnly(on) | Self::Gitignored(on) => *on,
            Self::Network(network) => *network == Network::None,
            Self::DenyDomain(_) | Self::Env(EnvRule::Remove(_)) => true,
            _ => false,
        }
    }

    /// The description without values, which may come from a file that commands cannot read.
    pub(super) fn redacted(&self) -> String {
        match self {
            Self::Env(EnvRule::Set(name, _)) => format!("set the variable {}", name.display()),
            Self::Secret(route) => format!("let commands send the secret {} to {}", route.name, route.domain),
            Self::BuildArgument(name, _) => format!("give the build {name}"),
            Self::ProxyCommand(_) => "run a proxy on this machine, outside the sandbox".to_owned(),
            _ => self.to_string(),
        }
    }

    /// What an approval covers besides the words that describe it.
    pub(super) fn content(&self) -> &str {
        match self {
            Self::Dockerfile(Dockerfile { text, .. }) | Self::Bashrc(text) | Self::SeatbeltProfile(text) => text,
            Self::PodTemplate(text) => text,
            _ => "",
        }
    }
}

/// In plain words that complete "it would …".
impl Display for Directive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_version_1(f)
    }
}

impl Directive {
    /// Approvals of version 1 are hashes of these words. For other wording, change `Display`.
    pub(super) fn write_version_1(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            _ if *self == OFF => f.write_str("switch the sandbox off"),
            Self::Provider(ProviderChoice::Only(ProviderKind::Kubernetes)) => {
                f.write_str("send the project to your Kubernetes cluster, and run commands there")
            }
            Self::Provider(choice) => write!(f, "use the provider {choice}"),
            Self::OpenByDefault => f.write_str("open the network"),
            Self::Fallback(fallback) => write!(f, "use the fallback {fallback}"),
            Self::Image(image) => write!(f, "use the image {image}"),
            Self::Dockerfile(file) => write!(f, "build and use an image from {}", file.path.display()),
            Self::BuildArgument(name, value) => write!(f, "give the build {name}={value:?}"),
            Self::BuildNetwork(network) => write!(f, "give the build the network {network}"),
            Self::Bashrc(_) => f.write_str("run this script in each new sandbox"),
            Self::SeatbeltProfile(_) => f.write_str("let SEATBELT_PROFILE choose this profile"),
            Self::User(user) => write!(f, "run commands as {user}"),
            Self::EngineRoot(root) => write!(f, "run an engine's commands as {}", if *root { "root" } else { "you" }),
            Self::RunFlags(flags) => write!(f, "start containers with {flags}"),
            Self::Disk(size) => write!(f, "limit the disk to {size}"),
            Self::Memory(memory) => write!(f, "limit memory to {memory}"),
            Self::Cpus(cpus) => write!(f, "limit processors to {cpus}"),
            Self::Pids(pids) => write!(f, "limit processes to {pids}"),
            Self::Timeout(timeout) => write!(f, "time commands out after {}", humantime::format_duration(*timeout)),
            Self::Path(rule) => match rule.effect {
                PathEffect::AllowRead => write!(f, "allow reading {rule}"),
                PathEffect::AllowWrite => write!(f, "allow reading and writing {rule}"),
                PathEffect::Protect => write!(f, "protect {rule}"),
                PathEffect::Forbid => write!(f, "forbid {rule}"),
            },
            Self::ReadOnly(on) => write!(f, "make the project {}", if *on { "read-only" } else { "writable" }),
            Self::Gitignored(on) => write!(f, "{} what .gitignore lists", if *on { "forbid" } else { "allow" }),
            Self::EnvFiles(treatment) => write!(f, "have .env files {treatment}"),
            Self::EnvKeep(name) => write!(f, "let commands read the value of {name} in masked .env files"),
            Self::Ask(on) => write!(f, "{} you about hosts that are not allowed", if *on { "ask" } else { "not ask" }),
            Self::HostCommand(start) => write!(f, "run `{start} …` outside the sandbox, after your yes each time"),
            Self::Fresh(on) => write!(f, "{} the project's package cache", if *on { "go without" } else { "use" }),
            Self::CacheLimit(size) => write!(f, "limit the project's package cache to {size}"),
            Self::Track(on) => write!(f, "{} what commands change", if *on { "record" } else { "not record" }),
            Self::Generated(name) => write!(f, "keep nothing of ignored folders named {name} for undo"),
            Self::TrackAlso(name) => write!(f, "keep the folders named {name} for undo"),
            Self::TrackLimit(size) => write!(f, "limit the project's journal to {size}"),
            Self::Env(EnvRule::Pass(name)) => write!(f, "pass on your variable {}", name.display()),
            Self::Env(EnvRule::Set(name, value)) => write!(f, "set the variable {}={value:?}", name.display()),
            Self::Env(EnvRule::Remove(name)) => write!(f, "remove the variable {}", name.display()),
            Self::Network(network) => write!(f, "use the network {network}"),
            Self::AllowDomain(domain) => write!(f, "allow connections to {domain}"),
            Self::DenyDomain(domain) => write!(f, "deny connections to {domain}"),
            Self::HostPort(port) => write!(f, "allow connections to port {port} of this machine"),
            Self::AddHost(alias) => write!(f, "give {} the address {}", alias.name, alias.address),
            Self::Publish(port) => write!(f, "publish the sandbox's port {} on {}", port.port, port.on_host),
            Self::Secret(route) => f.write_str(&route.in_words()),
            Self::SshAgent(on) => {
                write!(f, "{} commands sign with the keys of your ssh agent", if *on { "let" } else { "not let" })
            }
            Self::Sync(on) => write!(f, "{} the project into the sandbox", if *on { "copy" } else { "mount" }),
            Self::Fetch(path) => write!(f, "copy {path} although git ignores it"),
            Self::KubeContext(name) => write!(f, "use the Kubernetes context {name}"),
            Self::KubeNamespace(name) => write!(f, "use the Kubernetes namespace {name}"),
            Self::PodTemplate(_) => f.write_str("start pods from this template"),
            Self::Mode(mode) => write!(f, "judge commands in {mode} mode"),
            Self::Rules(path) => write!(f, "read rules from {}", path.0.display()),
            Self::AllowRule(rule) => f.write_str(&rule.words_of_version_1),
            Self::ProxyCommand(line) => write!(f, "run {line:?} on this machine, outside the sandbox, as a proxy"),
        }
    }
}

impl Layer {
    /// Collects the entries of one source. If two set the same value, the first wins.
    pub(super) fn from_entries(entries: impl IntoIterator<Item = Entry>) -> Self {
        let mut layer = Self::default();
        for entry in entries {
            layer.apply(entry.value, entry.origin);
        }
        layer
    }

    fn apply(&mut self, directive: Directive, origin: Origin) {
        fn set<T>(slot: &mut Option<Sourced<T>>, value: T, origin: Origin) {
            slot.get_or_insert(Sourced { value, origin });
        }
        let connections = &mut self.policy.connections;
        match directive {
            Directive::Provider(value) => set(&mut self.provider, value, origin),
            Directive::OpenByDefault => self.open_by_default.push(origin),
            Directive::Fallback(value) => set(&mut self.fallback, value, origin),
            Directive::Image(value) => set(&mut self.image, value, origin),
            Directive::Dockerfile(value) => set(&mut self.build.dockerfile, value, origin),
            Directive::BuildArgument(name, value) => {
                self.build.arguments.entry(name).or_insert(Sourced { value, origin });
            }
            Directive::BuildNetwork(value) => set(&mut self.build.network, value, origin),
            Directive::Bashrc(value) => set(&mut self.bashrc, value, origin),
            Directive::SeatbeltProfile(_) | Directive::AllowRule(_) => {}
            Directive::Sync(value) => set(&mut self.remote.sync, value, origin),
            Directive::Fetch(value) => self.remote.fetch.push(Sourced { value, origin }),
            Directive::KubeContext(value) => set(&mut self.remote.kube_context, value, origin),
            Directive::KubeNamespace(value) => set(&mut self.remote.kube_namespace, value, origin),
            Directive::PodTemplate(value) => set(&mut self.remote.pod_template, value, origin),
            Directive::Mode(value) => set(&mut self.mode, value, origin),
            Directive::Rules(value) => self.policy_paths.push(Sourced { value, origin }),
            Directive::User(value) => set(&mut self.user, value, origin),
            Directive::EngineRoot(value) => set(&mut self.engine_root, value, origin),
            Directive::RunFlags(value) => RunFlags::fill(&mut self.run_flags, Some(Sourced { value, origin })),
            Directive::Memory(value) => set(&mut self.limits.memory, value, origin),
            Directive::Cpus(value) => set(&mut self.limits.cpus, value, origin),
            Directive::Disk(value) => set(&mut self.limits.disk, value, origin),
            Directive::Pids(value) => set(&mut self.limits.pids, value, origin),
            Directive::Timeout(value) => set(&mut self.timeout, value, origin),
            Directive::Path(rule) => self.policy.paths.push(PathRule { origin, ..rule }),
            Directive::ReadOnly(value) => set(&mut self.policy.read_only, value, origin),
            Directive::Gitignored(value) => set(&mut self.policy.gitignored, value, origin),
            Directive::EnvFiles(value) => set(&mut self.policy.env_files, value, origin),
            Directive::EnvKeep(value) => self.policy.env_keep.push(Sourced { value, origin }),
            Directive::Ask(value) => set(&mut self.policy.ask, value, origin),
            Directive::HostCommand(value) => self.host_commands.push(Sourced { value, origin }),
            Directive::Fresh(value) => set(&mut self.fresh, value, origin),
            Directive::CacheLimit(value) => set(&mut self.cache_limit, value, origin),
            Directive::Track(value) => set(&mut self.track, value, origin),
            Directive::TrackLimit(value) => set(&mut self.track_limit, value, origin),
            Directive::Generated(value) => self.generated.push(Sourced { value, origin }),
            Directive::TrackAlso(value) => self.track_also.push(Sourced { value, origin }),
            Directive::Env(value) => self.policy.env.push(Sourced { value, origin }),
            Directive::Network(value) => set(&mut self.policy.network, value, origin),
            Directive::AllowDomain(value) => connections.allowed.push(Sourced { value, origin }),
            Directive::DenyDomain(value) => connections.denied.push(Sourced { value, origin }),
            Directive::HostPort(value) => connections.host_ports.push(Sourced { value, origin }),
            Directive::AddHost(value) => connections.aliases.push(Sourced { value, origin }),
            Directive::Publish(value) => connections.published.push(Sourced { value, origin }),
            Directive::Secret(value) => self.policy.secrets.push(Sourced { value, origin }),
            Directive::SshAgent(on) => {
                set(&mut self.policy.ssh_agent, if on { SshAgent::On(None) } else { SshAgent::Off }, origin)
            }
            Directive::ProxyCommand(value) => set(&mut self.proxy_command, value, origin),
        }
    }
}
