//! The flags that several subcommands share.

use std::ffi::{OsStr, OsString};
use std::num::{NonZeroU16, NonZeroU32};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use cofferdam::{
    Cpus, Domain, EnvFiles, ExecutionPolicy, Fallback, GlobalSandboxOptions, Holder, HostAlias, Memory, Mode, Network,
    ProviderChoice, Publication, User,
};
use cofferdam_os::portable::OsStrExt;
use cofferdam_policy::settings::parse_duration;

#[derive(Clone, Debug, Default, clap::Args)]
pub(crate) struct Workspace {
    /// The project's folder, from which relative paths in options start [default: the current folder]
    #[arg(short = 'C', long, global = true, overrides_with = "workspace", value_name = "DIR")]
    pub(crate) workspace: Option<PathBuf>,
    /// Treat the folder of -C as if it were the current one, for a repository around it
    #[arg(long, global = true, hide = true)]
    pub(crate) within_repository: bool,
}

impl Workspace {
    pub(crate) fn named(&self) -> Option<PathBuf> {
        self.workspace.as_deref().map(expand)
    }

    /// For a caller that has another way to know the folder than by being in it.
    pub(crate) fn or_else(&self, folder: Option<PathBuf>) -> Result<Self> {
        let is_too_wide = |folder: &PathBuf| folder.parent().is_none() || Some(folder) == std::env::home_dir().as_ref();
        match (&self.workspace, folder) {
            (None, Some(folder)) if is_too_wide(&folder) => {
                bail!(
                    "the workspace would be {}, which holds far more than a project; name it with -C if you mean it",
                    folder.display()
                )
            }
            (named, folder) => {
                let within_repository = self.within_repository || named.is_none();
                Ok(Self { workspace: named.clone().or(folder), within_repository })
            }
        }
    }

    /// The shell still knows the name of a current folder that has been deleted.
    pub(crate) fn or_deleted(&self) -> Self {
        let deleted = if std::env::current_dir().is_err() { std::env::var_os("PWD").map(PathBuf::from) } else { None };
        Self { workspace: self.workspace.clone().or(deleted), ..*self }
    }

    pub(crate) fn options(&self) -> Result<GlobalSandboxOptions> {
        let options = match &self.workspace {
            Some(folder) => {
                GlobalSandboxOptions::new(std::path::absolute(expand(folder)).context("cannot find the workspace")?)
            }
            None => GlobalSandboxOptions::in_current_folder()?,
        };
        Ok(if self.within_repository { options.within_repository() } else { options }.with_settings())
    }
}

/// For subcommands that concern no project.
pub(crate) fn anywhere() -> GlobalSandboxOptions {
    GlobalSandboxOptions::new("/")
}

#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Sandbox")]
pub(crate) struct Sandbox {
    /// Also read this settings file, in Cofferdam's format or another tool's
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// Also obey the rules in this file, or in this folder's *.toml files
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,
    /// Which rules apply: default, autoEdit, yolo or plan
    #[arg(long, value_parser = str::parse::<Mode>)]
    pub(crate) mode: Option<Mode>,
    /// Switch the sandbox on as Qwen Code does, where settings leave it off or unset
    #[arg(short, long)]
    sandbox: bool,
    /// auto, docker, podman, kubernetes, os, bwrap, linux, seatbelt, windows or none
    #[arg(long, value_name = "NAME", value_parser = str::parse::<ProviderChoice>)]
    provider: Option<ProviderChoice>,
    /// `os`: use the system's own provider if the chosen one cannot start
    #[arg(long, value_name = "os", value_parser = str::parse::<Fallback>)]
    fallback: Option<Fallback>,
    /// The engine's image; `host` has this machine's own tools
    #[arg(long, value_name = "NAME")]
    image: Option<String>,
    /// The network of an image build's steps [default: the engine's]
    #[arg(long, value_name = "NETWORK", value_parser = str::parse::<Network>)]
    build_network: Option<Network>,
    /// An engine's runtime, or a cluster's RuntimeClass
    #[arg(long, value_name = "NAME")]
    runtime: Option<String>,
    /// Copy the project into an engine's sandbox and its changes back, in place of mounting it
    #[arg(long)]
    sync: bool,
    /// With a copy: have this path cross although git ignores it
    #[arg(long, value_name = "PATH")]
    fetch: Vec<PathBuf>,
    /// The context in your kubeconfig [default: the current one]
    #[arg(long, value_name = "NAME")]
    kube_context: Option<String>,
    /// The namespace for pods [default: the context's]
    #[arg(long, value_name = "NAME")]
    kube_namespace: Option<String>,
    /// Run as root, or as UID[:GID]
    #[arg(long, value_parser = str::parse::<User>)]
    user: Option<User>,
    /// Set a variable, or pass yours on even if it looks like a secret
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Allow reading a file or folder
    #[arg(long, value_name = "PATH")]
    allow_read: Vec<PathBuf>,
    /// Allow reading and writing a file or folder
    #[arg(long, value_name = "PATH")]
    allow_write: Vec<PathBuf>,
    /// Forbid reading and writing; takes patterns with *, ?, [a-z] and **
    #[arg(long, value_name = "PATH")]
    forbid: Vec<PathBuf>,
    /// Forbid what .gitignore files list
    #[arg(long)]
    forbid_gitignored: bool,
    /// Forbid writing; takes patterns too
    #[arg(long, value_name = "PATH")]
    protect: Vec<PathBuf>,
    /// forbidden, or masked: readable, with the values that could be secrets replaced
    #[arg(long, value_name = "HOW", value_parser = str::parse::<EnvFiles>)]
    env_files: Option<EnvFiles>,
    /// Go without the project's package cache
    #[arg(long)]
    fresh: bool,
    /// Record what commands change, for `diff` and `undo` [default: in live sessions and `mcp serve`]
    #[arg(long, overrides_with = "no_track")]
    track: bool,
    /// Do not record what commands change
    #[arg(long)]
    no_track: bool,
    /// Make the project read-only
    #[arg(long)]
    read_only: bool,
    /// none, allowlist, open, host, or an engine's network
    #[arg(long, value_parser = str::parse::<Network>)]
    network: Option<Network>,
    /// Allow connections to a domain: example.com, *.example.com, an address, each with :PORT if you like
    #[arg(long, value_name = "DOMAIN", value_parser = str::parse::<Domain>)]
    allow_domain: Vec<Domain>,
    /// Refuse connections to a domain, whatever else allows it
    #[arg(long, value_name = "DOMAIN", value_parser = str::parse::<Domain>)]
    deny_domain: Vec<Domain>,
    /// Let commands use the token in NAME with this host, without having it; also takes /PATH, and ,read-only ,method=M
    /// ,path=/P ,header=H or ,user=U
    #[arg(long, value_name = "NAME@HOST[:PORT]")]
    secret: Vec<String>,
    /// Let commands list the keys of your ssh agent, and sign with them
    #[arg(long)]
    ssh_agent: bool,
    /// Let commands reach this port of the host's loopback, as localhost
    #[arg(long, value_name = "PORT")]
    allow_host_port: Vec<NonZeroU16>,
    /// Give a name an address
    #[arg(long, value_name = "NAME:IP", value_parser = str::parse::<HostAlias>)]
    add_host: Vec<HostAlias>,
    /// Let the host reach a port of the sandbox, on its loopback unless an address is given
    #[arg(long, value_name = "[[ADDRESS:]HOST_PORT:]PORT", value_parser = str::parse::<Publication>)]
    publish: Vec<Publication>,
    /// Limit memory, with no swap (512m, 2g)
    #[arg(long, value_name = "SIZE", value_parser = str::parse::<Memory>)]
    memory: Option<Memory>,
    /// Limit processor time (2, 0.5)
    #[arg(long, value_name = "N", value_parser = str::parse::<Cpus>)]
    cpus: Option<Cpus>,
    /// Limit processes and threads [default: 4096, where that can be had]
    #[arg(long, value_name = "N")]
    pids: Option<NonZeroU32>,
    /// End a command, and all that it started, after this long (90s, 5m)
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub(crate) timeout: Option<Duration>,
}

impl Sandbox {
    /// Everything but the time-out, which only `start` gives to a whole session.
    pub(crate) fn options(&self, workspace: &Workspace) -> Result<GlobalSandboxOptions> {
        let mut options = workspace.options()?;
        options = each(options, self.sandbox.then_some(()), |options, ()| options.sandbox());
        let settings = self.settings.as_ref().map(|file| std::path::absolute(expand(file))).transpose()?;
        options = each(options, settings, GlobalSandboxOptions::settings_file);
        for path in &self.policy {
            options = options.policy_file(std::path::absolute(expand(path))?);
        }
        options = each(options, self.fresh.then_some(()), |options, ()| options.fresh());
        options = each(options, (self.track || self.no_track).then_some(self.track), GlobalSandboxOptions::track);
        options = each(options, self.mode, GlobalSandboxOptions::mode);
        options = each(options, self.provider, GlobalSandboxOptions::provider);
        options = each(options, &self.image, GlobalSandboxOptions::image);
        options = each(options, &self.runtime, GlobalSandboxOptions::runtime);
        options = each(options, self.sync.then_some(()), |options, ()| options.sync());
        options = each(options, self.fetch.iter().map(|path| expand(path)), GlobalSandboxOptions::fetch);
        options = each(options, &self.kube_context, GlobalSandboxOptions::kube_context);
        options = each(options, &self.kube_namespace, GlobalSandboxOptions::kube_namespace);
        options = each(options, self.user, GlobalSandboxOptions::user);
        options = each(options, self.build_network.clone(), GlobalSandboxOptions::build_network);
        options = each(options, self.fallback, GlobalSandboxOptions::fallback);
        options = each(options, self.memory, GlobalSandboxOptions::memory);
        options = each(options, self.cpus, GlobalSandboxOptions::cpus);
        options = each(options, self.pids, GlobalSandboxOptions::pids);
        let policy = self.policy(options.workspace())?;
        Ok(options.policy(policy))
    }

    pub(crate) fn policy(&self, workspace: &Path) -> Result<ExecutionPolicy> {
        // Not parsed by clap, whose error would quote a token that was given by mistake.
        let routes = self.secret.iter().map(|text| text.parse()).collect::<Result<Vec<_>, _>>().context("--secret")?;
        let paths = |paths: &[PathBuf]| paths.iter().map(|path| resolve(workspace, path)).collect::<Vec<_>>();
        let mut policy = each(ExecutionPolicy::new(), &self.env, with_variable);
        policy = each(policy, self.network.clone(), ExecutionPolicy::network);
        policy = each(policy, self.env_files, ExecutionPolicy::env_files);
        policy = each(policy, self.read_only.then_some(()), |policy, ()| policy.read_only());
        policy = each(policy, self.forbid_gitignored.then_some(()), |policy, ()| policy.forbid_gitignored());
        policy = each(policy, &self.forbid, |policy, path| match pattern(workspace, path) {
            Some((base, pattern)) => policy.forbid_matching(base, pattern),
            None => policy.forbid(resolve(workspace, path)),
        });
        policy = each(policy, &self.protect, |policy, path| match pattern(workspace, path) {
            Some((base, pattern)) => policy.protect_matching(base, pattern),
            None => policy.protect(resolve(workspace, path)),
        });
        policy = each(policy, self.allow_domain.clone(), ExecutionPolicy::allow_domain);
        policy = each(policy, self.deny_domain.clone(), ExecutionPolicy::deny_domain);
        policy = each(policy, self.ssh_agent.then_some(()), |policy, ()| policy.ssh_agent());
        policy = each(policy, self.allow_host_port.clone(), ExecutionPolicy::allow_host_port);
        policy = each(policy, self.add_host.clone(), ExecutionPolicy::add_host);
        policy = each(policy, self.publish.clone(), ExecutionPolicy::publish);
        policy = each(policy, paths(&self.allow_read), ExecutionPolicy::allow_read);
        policy = each(policy, paths(&self.allow_write), ExecutionPolicy::allow_write);
        Ok(each(policy, routes, ExecutionPolicy::secret))
    }
}

/// Applies a builder's method once for each value.
pub(crate) fn each<B, V>(builder: B, values: impl IntoIterator<Item = V>, method: impl FnMut(B, V) -> B) -> B {
    values.into_iter().fold(builder, method)
}

fn with_variable(policy: ExecutionPolicy, text: &OsString) -> ExecutionPolicy {
    let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    match (parts.next(), parts.next()) {
        (Some(name), Some(value)) => policy.env(name, value),
        _ => policy.pass_env(text),
    }
}

/// A path from a flag, as the absolute one that the library takes.
pub(crate) fn resolve(workspace: &Path, path: &Path) -> PathBuf {
    workspace.join(expand(path))
}

/// Splits a pattern from the longest start of it that exists, which is never taken for one.
fn pattern<'a>(workspace: &Path, path: &'a Path) -> Option<(PathBuf, &'a str)> {
    let existing = path.ancestors().find(|start| resolve(workspace, start).symlink_metadata().is_ok())?;
    let rest = path.strip_prefix(existing).ok()?.to_str()?;
    rest.contains(['*', '?', '[']).then(|| (resolve(workspace, existing), rest))
}

fn expand(path: &Path) -> PathBuf {
    path.strip_prefix("~")
        .ok()
        .zip(std::env::home_dir())
        .map_or_else(|| path.to_owned(), |(rest, home)| home.join(rest))
}

pub(crate) fn this_program() -> Result<PathBuf> {
    std::env::current_exe().context("cannot find this program")
}

pub(crate) fn holder() -> Result<Holder> {
    Ok(Holder::new(this_program()?, ["hold"]))
}
