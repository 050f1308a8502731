//! Our own `config.toml`. Each key is the flag of the same name.

use cofferdam_base::error::{Error, Result};

use super::{Reading, variable_rule, whole_number};
use crate::settings::directive::Directive;
use crate::settings::tree::{Node, nearest};
use crate::settings::{Fetched, PathEffect, RunFlags, SecretRoute, parse_duration};

const VERSION: &str = "1";

const KEYS: &[&str] = &[
    "version",
    "provider",
    "fallback",
    "image",
    "dockerfile",
    "build_args",
    "build_network",
    "user",
    "memory",
    "cpus",
    "pids",
    "timeout",
    "read_only",
    "forbid_gitignored",
    "env_files",
    "fresh",
    "cache_limit",
    "track",
    "track_limit",
    "allow_read",
    "allow_write",
    "forbid",
    "protect",
    "env",
    "network",
    "allow_domain",
    "deny_domain",
    "allow_host_port",
    "add_host",
    "publish",
    "secret",
    "ssh_agent",
    "policy",
    "mode",
    "runtime",
    "sync",
    "fetch",
    "kube_context",
    "kube_namespace",
    "pod_template",
];

pub fn read(reading: &mut Reading<'_>, root: &Node) -> Result<()> {
    if let Some(version) = root.get("version")?.filter(|version| !version.scalar().is_ok_and(|text| text == VERSION)) {
        return Err(version
            .blame(Error::invalid(format_args!("this Cofferdam reads only version {VERSION}"), "upgrade Cofferdam")));
    }
    root.fields()?.into_iter().try_for_each(|(key, node)| field(reading, &key.replace('-', "_"), node))
}

fn field(reading: &mut Reading<'_>, key: &str, node: &Node) -> Result<()> {
    let blame = |error| node.blame(error);
    let directive = match key {
        "version" => return Ok(()),
        "dockerfile" => return reading.dockerfile(node),
        "build_args" => return reading.build_arguments(node),
        "provider" => Directive::Provider(node.parse()?),
        "fallback" => Directive::Fallback(node.parse()?),
        "image" => return reading.image(node),
        "build_network" => Directive::BuildNetwork(node.text()?.parse().map_err(blame)?),
        "mode" => Directive::Mode(node.parse()?),
        "policy" if node.text().is_ok() => return reading.rules(node),
        "user" => Directive::User(node.parse()?),
        "memory" => Directive::Memory(node.parse()?),
        "cpus" => Directive::Cpus(node.parse()?),
        "pids" => Directive::Pids(whole_number(node.scalar()?).map_err(blame)?),
        "timeout" => Directive::Timeout(parse_duration(node.scalar()?).map_err(blame)?),
        "read_only" => Directive::ReadOnly(node.flag()?),
        "forbid_gitignored" => Directive::Gitignored(node.flag()?),
        "env_files" => Directive::EnvFiles(node.parse()?),
        "fresh" => Directive::Fresh(node.flag()?),
        "cache_limit" => Directive::CacheLimit(node.parse()?),
        "track" => Directive::Track(node.flag()?),
        "track_limit" => Directive::TrackLimit(node.parse()?),
        "runtime" => Directive::RunFlags(RunFlags { runtime: Some(node.text()?.into()), ..RunFlags::default() }),
        "sync" => Directive::Sync(node.flag()?),
        "kube_context" => Directive::KubeContext(node.text()?.into()),
        "kube_namespace" => Directive::KubeNamespace(node.text()?.into()),
        "pod_template" => Directive::PodTemplate(node.text()?.into()),
        "ssh_agent" => Directive::SshAgent(node.flag()?),
        "network" => Directive::Network(node.text()?.parse().map_err(blame)?),
        _ if KEYS.contains(&key) => return node.list()?.iter().try_for_each(|node| item(reading, key, node)),
        _ => {
            let remedy = nearest(key, KEYS)
                .map_or_else(|| format!("the keys are {}", KEYS.join(", ")), |known| format!("did you mean {known}?"));
            return Err(blame(Error::invalid("unknown key", remedy)));
        }
    };
    reading.say(node.origin(), directive);
    Ok(())
}

fn item(reading: &mut Reading<'_>, key: &str, node: &Node) -> Result<()> {
    let blame = |error| node.blame(error);
    let path = |effect| reading.path_rule(effect, node.text()?).map(Directive::Path).map_err(blame);
    let directive = match key {
        "allow_domain" => return reading.allow_domain(node),
        "policy" => return reading.rules(node),
        "allow_read" => path(PathEffect::AllowRead)?,
        "allow_write" => path(PathEffect::AllowWrite)?,
        "forbid" => path(PathEffect::Forbid)?,
        "protect" => path(PathEffect::Protect)?,
        "fetch" => {
            let (base, rest) = reading.anchor(node.text()?).map_err(blame)?;
            Directive::Fetch(Fetched(base.join(rest)))
        }
        "env" => variable_rule(node.text()?).map_err(blame)?,
        "deny_domain" => Directive::DenyDomain(node.parse()?),
        "allow_host_port" => Directive::HostPort(whole_number(node.scalar()?).map_err(blame)?),
        "secret" if node.text().is_ok() => Directive::Secret(node.parse()?),
        "secret" => Directive::Secret(secret(reading, node)?),
        "add_host" => Directive::AddHost(node.parse()?),
        _ => Directive::Publish(node.parse()?),
    };
    reading.say(node.origin(), directive);
    Ok(())
}

fn secret(reading: &Reading<'_>, table: &Node) -> Result<SecretRoute> {
    const KEYS: [&str; 9] = ["name", "host", "file", "command", "read_only", "methods", "paths", "header", "user"];
    let needed = |key| table.get(key)?.ok_or_else(|| table.expected("a table with a name and a host"))?.text();
    let mut route = SecretRoute::new(needed("name")?, needed("host")?).map_err(|error| table.blame(error))?;
    if table.get("file")?.is_some() && table.get("command")?.is_some() {
        return Err(table.blame(Error::invalid("a secret has one source", "give file or command, and not both")));
    }
    for (key, node) in table.fields()? {
        let blame = |error| node.blame(error);
        match key.replace('-', "_").as_str() {
            "name" | "host" => {}
            "file" => {
                route = route.file(reading.anchor(node.text()?).map(|(base, rest)| base.join(rest)).map_err(blame)?)
            }
            "command" => route = route.command(node.text()?),
            "read_only" if node.flag()? => route.set("read-only", "").map_err(blame)?,
            "read_only" => {}
            // No item would mean any.
            "methods" | "paths" if node.list()?.is_empty() => return Err(node.expected("at least one item")),
            "methods" | "paths" => node
                .list()?
                .iter()
                .try_for_each(|it| route.set(key.trim_end_matches('s'), it.text()?).map_err(blame))?,
            "header" | "user" => route.set(key, node.text()?).map_err(blame)?,
            _ => {
                return Err(blame(Error::invalid(
                    "unknown key",
                    format_args!("the keys of a secret are {}", KEYS.join(", ")),
                )));
            }
        }
    }
    Ok(route)
}
