//! What an approval covers of each directive: a key and its values, whatever words describe them.

use std::ffi::OsStr;

use serde_json::{Value, json};

use super::directive::Directive;
use super::{EnvRule, PathEffect, SecretSource};

/// Changing a form here ends users' approvals.
pub(super) fn form(directive: &Directive) -> Value {
    use Directive::*;
    match directive {
        Provider(choice) => json!(["provider", choice.to_string()]),
        OpenByDefault => json!(["open_by_default"]),
        Fallback(fallback) => json!(["fallback", fallback.to_string()]),
        Image(image) => json!(["image", image]),
        Dockerfile(file) => json!(["dockerfile", exact(&file.path), file.text]),
        BuildArgument(name, value) => json!(["build_arg", name, value]),
        BuildNetwork(network) => json!(["build_network", network.to_string()]),
        Bashrc(text) => json!(["bashrc", text]),
        SeatbeltProfile(text) => json!(["seatbelt_profile", text]),
        User(user) => json!(["user", user.to_string()]),
        EngineRoot(root) => json!(["engine_root", root]),
        RunFlags(flags) => {
            let shared_memory = flags.shared_memory.map(|size| size.bytes());
            let values = json!([flags.runtime, shared_memory, flags.without_selinux_label, flags.name_servers]);
            json!(["run_flags", values, flags.labels])
        }
        Memory(memory) => json!(["memory", memory.bytes()]),
        Cpus(cpus) => json!(["cpus", cpus.count()]),
        Disk(size) => json!(["disk", size.bytes()]),
        Pids(pids) => json!(["pids", pids]),
        Timeout(timeout) => json!(["timeout", timeout.as_secs(), timeout.subsec_nanos()]),
        Path(rule) => {
            let key = match rule.effect {
                PathEffect::AllowRead => "allow_read",
                PathEffect::AllowWrite => "allow_write",
                PathEffect::Protect => "protect",
                PathEffect::Forbid => "forbid",
            };
            json!([key, exact(&rule.path), rule.glob, rule.also_at.as_ref().map(exact)])
        }
        ReadOnly(on) => json!(["read_only", on]),
        Gitignored(on) => json!(["forbid_gitignored", on]),
        EnvFiles(treatment) => json!(["env_files", treatment.to_string()]),
        EnvKeep(name) => json!(["env_keep", name]),
        Ask(on) => json!(["ask", on]),
        HostCommand(start) => json!(["host_command", start.to_string()]),
        Fresh(on) => json!(["fresh", on]),
        CacheLimit(size) => json!(["cache_limit", size.bytes()]),
        Track(on) => json!(["track", on]),
        TrackLimit(size) => json!(["track_limit", size.bytes()]),
        Generated(name) => json!(["generated", name]),
        TrackAlso(name) => json!(["track_also", name]),
        Env(EnvRule::Pass(name)) => json!(["pass_env", exact(name)]),
        Env(EnvRule::Set(name, value)) => json!(["env", exact(name), exact(value)]),
        Env(EnvRule::Remove(name)) => json!(["remove_env", exact(name)]),
        Network(network) => json!(["network", network.to_string()]),
        AllowDomain(domain) => json!(["allow_domain", domain.to_string()]),
        DenyDomain(domain) => json!(["deny_domain", domain.to_string()]),
        HostPort(port) => json!(["allow_host_port", port]),
        AddHost(alias) => json!(["add_host", alias.name, alias.address]),
        Publish(port) => json!(["publish", port.on_host, port.port]),
        Secret(route) => {
            let source = match &route.source {
                SecretSource::Variable | SecretSource::Given => json!(null),
                SecretSource::File(path) => json!(["file", exact(path)]),
                SecretSource::Command(line) => json!(["command", line]),
            };
            json!([
                "secret",
                route.name,
                route.domain.to_string(),
                source,
                route.header,
                route.user,
                route.methods,
                route.paths
            ])
        }
        SshAgent(on) => json!(["ssh_agent", on]),
        ProxyCommand(line) => json!(["proxy_command", line]),
        Sync(on) => json!(["sync", on]),
        Fetch(path) => json!(["fetch", exact(&path.0)]),
        KubeContext(name) => json!(["kube_context", name]),
        KubeNamespace(name) => json!(["kube_namespace", name]),
        PodTemplate(text) => json!(["pod_template", text]),
        Mode(mode) => json!(["mode", mode.to_string()]),
        Rules(path) => json!(["policy", exact(&path.0)]),
        AllowRule(rule) => json!(["allow_rule", rule.canonical]),
    }
}

/// Text where it is text, else its bytes.
fn exact(name: impl AsRef<OsStr>) -> Value {
    let name = name.as_ref();
    name.to_str().map_or_else(|| json!(name.as_encoded_bytes()), Value::from)
}
