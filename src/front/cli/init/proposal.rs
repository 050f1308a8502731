//! The settings that a project seems to need, and adding them to its config.

use std::path::Path;

use anyhow::Result;
use cofferdam::GlobalSandboxOptions;
use cofferdam_os::names::SYSTEM;
use cofferdam_policy::settings::tree::Node;

use super::layout::{Layout, is_compose_file, is_env_file};
use super::ports;
use super::registries::Registries;

pub(super) struct Proposal {
    key: &'static str,
    /// In TOML.
    value: String,
    pub(super) why: String,
}

impl Proposal {
    pub(super) fn line(&self) -> String {
        format!("{} = {}", self.key, self.value)
    }
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    format!("[{}]", items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", "))
}

pub(super) fn for_project(options: &GlobalSandboxOptions) -> Result<Vec<Proposal>> {
    let layout = Layout::of(&options.real_workspace()?)?;
    let mut proposals = Vec::new();
    let mut propose = |key, value: String, why: &str| proposals.push(Proposal { key, value, why: why.to_owned() });

    let Registries { hosts, sources, has_manifest } = Registries::of(&layout, &options.host);
    if !hosts.is_empty() {
        let quoted = hosts.iter().map(|host| format!("\"{host}\""));
        propose("allow_domain", list(quoted), &format!("its packages, by {}", sources.join(" and ")));
    }
    if has_manifest {
        propose("ask", "true".into(), "at a terminal, you are asked about any other host");
    }
    // Elsewhere the usual provider cannot mount a masked file.
    if SYSTEM.is_linux() && !layout.find(is_env_file).is_empty() {
        propose("env_files", "\"masked\"".into(), "commands read .env, but not the secrets in it");
    }
    let services = ports::of_services(&layout, cofferdam_core::session::is_taken_on_host);
    let servers = &ports::of_dev_servers(&layout) - &services;
    if !servers.is_empty() {
        propose("publish", list(servers), "your browser reaches its dev server");
    }
    if !services.is_empty() {
        propose("allow_host_port", list(services), "commands reach its services on this machine");
    }
    if !layout.find(is_compose_file).is_empty() {
        propose("host_commands", list(["\"docker compose\""]), "this runs outside, after your yes each time");
    }
    Ok(proposals)
}

/// What the user has set stays as it is.
pub(super) fn drop_present(proposals: &mut Vec<Proposal>, config: &str) -> Result<()> {
    let root = Node::parse_toml(Path::new("config.toml"), config.trim_start_matches('\u{feff}'))?;
    let keys: Vec<_> = root.fields()?.into_iter().map(|(key, _)| key.replace('-', "_")).collect();
    proposals.retain(|proposal| !keys.iter().any(|key| key == proposal.key));
    Ok(())
}

/// They go after the first comments and the version, where no table can have begun.
pub(super) fn added_to(config: &str, proposals: &[Proposal]) -> String {
    let (mark, text) = config.split_at(config.len() - config.trim_start_matches('\u{feff}').len());
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let is_heading = |line: &&str| line.ends_with('\n') && (line.starts_with('#') || line.starts_with("version"));
    let (heading, rest) = text.split_at(text.split_inclusive('\n').take_while(is_heading).map(str::len).sum());
    let added: String = proposals.iter().map(|proposal| proposal.line() + newline).collect();
    format!("{mark}{heading}{added}{rest}")
}
