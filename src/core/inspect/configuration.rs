//! The effective settings for people and programs to look at, and approving a project's files.

use std::fmt::Display;
use std::path::PathBuf;

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::unless_absent;
use cofferdam_policy::boundary::{removed_variables, secrets};
use cofferdam_policy::rules::allow_rules;
use cofferdam_policy::settings::{
    EnvRule, GlobalSandboxOptions, Origin, PathEffect, SecretRoute, SecretSource, Settings, Skipped, Sourced, SshAgent,
    Trust, trust,
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::state;

/// What a session with some options would be started from.
#[derive(Clone, Debug)]
pub struct Configuration(Settings);

/// One effective value.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Setting {
    /// Null where nothing is set. Values that look like secrets are hidden.
    pub value: Value,
    /// `default`, an option, a variable, or a file and line. For a list, those of all its items.
    pub origin: String,
    /// For a list: each item with its own origin.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<Setting>,
}

/// Something that a project's files may do only once they are approved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Grant {
    /// The file and line.
    pub origin: String,
    /// In words that complete "it would …".
    pub description: String,
}

impl Configuration {
    /// Reads every source that `options` calls for. Nothing is started.
    pub fn load(options: &GlobalSandboxOptions) -> Result<Self> {
        Settings::resolve(options, allow_rules).map(Self)
    }

    /// Every effective value, by name.
    pub fn values(&self) -> Vec<(&'static str, Setting)> {
        let values = &self.0.values;
        let policy = &values.policy;
        let limits = &values.limits;
        let connections = &policy.connections;
        let paths = |effect| {
            list(
                policy
                    .paths
                    .iter()
                    .filter(|rule| rule.effect == effect)
                    .map(|rule| (json!(rule.to_string()), &rule.origin)),
            )
        };
        let arguments =
            values.build.arguments.iter().map(|(name, given)| (assignment(name, &given.value), &given.origin));
        let variables = policy.env.iter().map(|rule| (variable(&rule.value), &rule.origin));
        let removed = removed_variables(&self.0.host.variables, policy);
        vec![
            ("provider", text(&values.provider, "auto")),
            ("fallback", text(&values.fallback, "fail")),
            ("image", text(&values.image, ())),
            ("dockerfile", one(&values.build.dockerfile, |file| json!(file.path.to_string_lossy()), ())),
            ("build_args", list(arguments)),
            ("build_network", text(&values.build.network, ())),
            ("bashrc", one(&values.bashrc, |_| json!(true), false)),
            ("run_flags", text(&values.run_flags, ())),
            ("user", text(&values.user, ())),
            ("engine_root", one(&values.engine_root, |&root| json!(root), false)),
            ("memory", one(&limits.memory, |memory| json!(memory.bytes()), ())),
            ("cpus", one(&limits.cpus, |cpus| json!(cpus.count()), ())),
            ("disk", one(&limits.disk, |size| json!(size.bytes()), ())),
            ("pids", one(&limits.pids, |pids| json!(pids), cofferdam_policy::settings::DEFAULT_PIDS)),
            ("timeout_ms", one(&values.timeout, |timeout| json!(timeout.as_millis() as u64), ())),
            ("read_only", one(&policy.read_only, |&on| json!(on), false)),
            ("allow_read", paths(PathEffect::AllowRead)),
            ("allow_write", paths(PathEffect::AllowWrite)),
            ("protect", paths(PathEffect::Protect)),
            ("forbid", paths(PathEffect::Forbid)),
            ("forbid_gitignored", one(&policy.gitignored, |&on| json!(on), false)),
            ("env_files", text(&policy.env_files, "forbidden")),
            ("env_keep", texts(&policy.env_keep)),
            ("fresh", one(&values.fresh, |&on| json!(on), false)),
            ("cache_limit", one(&values.cache_limit, |size| json!(size.bytes()), values.cache_limit())),
            ("track", one(&values.track, |&on| json!(on), true)),
            ("track_limit", one(&values.track_limit, |size| json!(size.bytes()), values.track_limit())),
            ("generated", texts(&values.generated)),
            ("track_also", texts(&values.track_also)),
            ("env", list(variables)),
            ("removed_variables", list(removed.iter().map(|name| (json!(name), &Origin::Default)))),
            ("network", text(&policy.chosen_network(), "none")),
            ("ask", one(&policy.ask, |&on| json!(on), false)),
            ("allow_domain", texts(&connections.allowed)),
            ("deny_domain", texts(&connections.denied)),
            ("allow_host_port", list(connections.host_ports.iter().map(|port| (json!(port.value), &port.origin)))),
            ("add_host", texts(&connections.aliases)),
            ("publish", texts(&connections.published)),
            ("secret", list(policy.secrets.iter().map(|route| (secret(&route.value), &route.origin)))),
            ("ssh_agent", one(&policy.ssh_agent, |agent| json!(*agent != SshAgent::Off), false)),
            ("proxy_command", text(&values.proxy_command, ())),
            ("host_commands", texts(&values.host_commands)),
            ("sync", one(&values.remote.sync, |&on| json!(on), false)),
            ("fetch", texts(&values.remote.fetch)),
            ("kube_context", text(&values.remote.kube_context, ())),
            ("kube_namespace", text(&values.remote.kube_namespace, ())),
            ("pod_template", text(&values.remote.pod_template, ())),
            ("mode", text(&values.mode, "default")),
            ("policy", list(values.policy_files.iter().map(|file| (json!(file.path.to_string_lossy()), &file.origin)))),
        ]
    }

    /// The settings files that exist and were read.
    pub fn files(&self) -> Vec<PathBuf> {
        let approvals = trust::files(&self.0.host, &self.0.workspace);
        let mut files: Vec<_> = self
            .0
            .files
            .iter()
            .map(|(file, _)| file.clone())
            .filter(|file| file.is_file() && !approvals.contains(file))
            .collect();
        files.dedup();
        files
    }

    /// The entries of the sources that have no effect.
    pub fn skipped(&self) -> &[Skipped] {
        &self.0.skipped
    }

    /// Whether the project's [`grants`](Self::grants) are approved.
    pub fn trust(&self) -> Trust {
        self.0.trust
    }

    /// What the project's files may do only once they are approved.
    pub fn grants(&self) -> Vec<Grant> {
        self.0
            .grants
            .iter()
            .map(|grant| Grant { origin: grant.origin.to_string(), description: grant.value.to_string() })
            .collect()
    }

    /// Approves the grants that were loaded, in all worktrees of the repository. Any other grant ends that.
    pub fn approve(&self) -> Result<()> {
        let Settings { host, workspace, grants, .. } = &self.0;
        let state = host.open_state()?;
        state.folder(trust::FOLDER)?;
        let _lock = state::migration::lock_projects(&state)?;
        let files = trust::files(host, workspace);
        let Some((file, of_worktree)) = files.split_first() else { return Ok(()) };
        let approval = trust::Approval::read(file)?.unwrap_or_default().with(workspace, grants);
        state::write_atomically(file, &serde_json::to_vec(&approval).on("write", file)?, 0o600)?;
        remove_all(of_worktree)?;
        Ok(())
    }

    /// Withdraws a repository's approval, even if its files no longer load. Returns whether it had one.
    pub fn revoke(options: &GlobalSandboxOptions) -> Result<bool> {
        remove_all(&trust::files(&options.host, &options.real_workspace()?))
    }
}

/// Returns whether there was any.
fn remove_all(files: &[PathBuf]) -> Result<bool> {
    let mut had_any = false;
    for file in files {
        had_any |= unless_absent(std::fs::remove_file(file)).on("remove", file)?.is_some();
    }
    Ok(had_any)
}

fn setting(value: Value, origin: &Origin) -> Setting {
    Setting { value, origin: origin.to_string(), items: Vec::new() }
}

fn one<T>(given: &Option<Sourced<T>>, show: impl Fn(&T) -> Value, default: impl Into<Value>) -> Setting {
    match given {
        Some(given) => setting(show(&given.value), &given.origin),
        None => setting(default.into(), &Origin::Default),
    }
}

fn text<T: Display>(given: &Option<Sourced<T>>, default: impl Into<Value>) -> Setting {
    one(given, |value| json!(value.to_string()), default)
}

fn texts<T: Display>(items: &[Sourced<T>]) -> Setting {
    list(items.iter().map(|item| (json!(item.value.to_string()), &item.origin)))
}

fn list<'a>(items: impl Iterator<Item = (Value, &'a Origin)>) -> Setting {
    let items: Vec<_> = items.map(|(value, origin)| setting(value, origin)).collect();
    let mut origins: Vec<_> = items.iter().map(|item| item.origin.as_str()).collect();
    origins.dedup();
    let origin = if items.is_empty() { Origin::Default.to_string() } else { origins.join(", ") };
    Setting { value: items.iter().map(|item| item.value.clone()).collect(), origin, items }
}

fn assignment(name: &str, value: &str) -> Value {
    json!(format!(
        "{name}={}",
        if secrets::is_secret_name(name) || secrets::is_secret(name, value) { "[hidden]" } else { value }
    ))
}

fn secret(route: &SecretRoute) -> Value {
    json!(match &route.source {
        SecretSource::Variable | SecretSource::Given => route.to_string(),
        SecretSource::File(path) => format!("{route} from {}", path.display()),
        SecretSource::Command(line) => format!("{route} from `{line}`"),
    })
}

fn variable(rule: &EnvRule) -> Value {
    match rule {
        EnvRule::Pass(name) => json!(name.to_string_lossy()),
        EnvRule::Set(name, value) => assignment(&name.to_string_lossy(), &value.to_string_lossy()),
        EnvRule::Remove(name) => json!(format!("-{}", name.display())),
    }
}
