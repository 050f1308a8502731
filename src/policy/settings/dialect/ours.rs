//! Our own `config.toml`. Each key is the flag of the same name.

use cofferdam_base::error::{Error, Result};

use super::{SourceReader, variable_rule, whole_number};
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
    "disk",
    "timeout",
    "read_only",
    "forbid_gitignored",
    "env_files",
    "env_keep",
    "fresh",
    "cache_limit",
    "track",
    "track_limit",
    "generated",
    "track_also",
    "allow_read",
    "allow_write",
    "forbid",
    "protect",
    "env",
    "network",
    "ask",
    "allow_domain",
    "deny_domain",
    "allow_host_port",
    "add_host",
    "publish",
    "secret",
    "ssh_agent",
    "host_commands",
    "policy",
    "mode",
    "runtime",
    "sync",
    "fetch",
    "kube_context",
    "kube_namespace",
    "pod_template",
];

pub fn read(reader: &mut SourceReader<'_>, root: &Node) -> Result<()> {
    if let Some(version) = root.get("version")?
        && !version.scalar().is_ok_and(|text| text == VERSION)
    {
        let error = Error::invalid(format_args!("this Cofferdam reads only version {VERSION}"), "upgrade Cofferdam");
        return Err(version.locate(error));
    }
    for (key, node) in root.fields()? {
        read_key(reader, &key.replace('-', "_"), node)?;
    }
    Ok(())
}

fn read_key(reader: &mut SourceReader<'_>, key: &str, node: &Node) -> Result<()> {
    let locate = |error| node.locate(error);
    let directive = match key {
        "version" => return Ok(()),
        "dockerfile" => return reader.add_dockerfile(node),
        "build_args" => return reader.add_build_arguments(node),
        "provider" => Directive::Provider(node.parse()?),
        "fallback" => Directive::Fallback(node.parse()?),
        "image" => return reader.add_image(node),
        "build_network" => Directive::BuildNetwork(node.text()?.parse().map_err(locate)?),
        "mode" => Directive::Mode(node.parse()?),
        "policy" if node.text().is_ok() => return reader.add_rule_path(node),
        "user" => Directive::User(node.parse()?),
        "memory" => Directive::Memory(node.parse()?),
        "cpus" => Directive::Cpus(node.parse()?),
        "disk" => Directive::Disk(node.parse()?),
        "pids" => Directive::Pids(whole_number(node.scalar()?).map_err(locate)?),
        "timeout" => Directive::Timeout(parse_duration(node.scalar()?).map_err(locate)?),
        "read_only" => Directive::ReadOnly(node.flag()?),
        "forbid_gitignored" => Directive::Gitignored(node.flag()?),
        "env_files" => Directive::EnvFiles(node.parse()?),
        "ask" => Directive::Ask(node.flag()?),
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
        "network" => Directive::Network(node.text()?.parse().map_err(locate)?),
        // Every other known key takes a list.
        _ if KEYS.contains(&key) => {
            for item in node.list()? {
                read_list_item(reader, key, item)?;
            }
            return Ok(());
        }
        _ => {
            let remedy = match nearest(key, KEYS) {
                Some(known) => format!("did you mean {known}?"),
                None => format!("the keys are {}", KEYS.join(", ")),
            };
            return Err(locate(Error::invalid("unknown key", remedy)));
        }
    };
    reader.add(node.origin(), directive);
    Ok(())
}

fn read_list_item(reader: &mut SourceReader<'_>, key: &str, node: &Node) -> Result<()> {
    let locate = |error| node.locate(error);
    let path = |effect| reader.path_rule(effect, node.text()?).map(Directive::Path).map_err(locate);
    let directive = match key {
        "allow_domain" => return reader.add_allowed_domain(node),
        "policy" => return reader.add_rule_path(node),
        "allow_read" => path(PathEffect::AllowRead)?,
        "allow_write" => path(PathEffect::AllowWrite)?,
        "forbid" => path(PathEffect::Forbid)?,
        "protect" => path(PathEffect::Protect)?,
        "fetch" => {
            let (base, rest) = reader.split_base(node.text()?).map_err(locate)?;
            Directive::Fetch(Fetched(base.join(rest)))
        }
        "generated" => Directive::Generated(folder_name(node.text()?).map_err(locate)?),
        "track_also" => Directive::TrackAlso(folder_name(node.text()?).map_err(locate)?),
        "env" => variable_rule(node.text()?).map_err(locate)?,
        "env_keep" => Directive::EnvKeep(variable_name(node.text()?).map_err(locate)?),
        "host_commands" => Directive::HostCommand(node.parse()?),
        "deny_domain" => Directive::DenyDomain(node.parse()?),
        "allow_host_port" => Directive::HostPort(whole_number(node.scalar()?).map_err(locate)?),
        "secret" if node.text().is_ok() => Directive::Secret(node.parse()?),
        "secret" => Directive::Secret(read_secret_table(reader, node)?),
        "add_host" => Directive::AddHost(node.parse()?),
        _ => Directive::Publish(node.parse()?),
    };
    reader.add(node.origin(), directive);
    Ok(())
}

fn variable_name(text: &str) -> Result<String> {
    if text.is_empty() || !text.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c)) {
        // The text is not quoted, since it may be a whole line of the file, with its secret.
        return Err(Error::invalid(
            "this is not the name of a variable",
            "give the name alone, such as \"DATABASE_URL\"",
        ));
    }
    Ok(text.to_owned())
}

/// One slash may follow, as in `.gitignore`.
fn folder_name(text: &str) -> Result<String> {
    let name = text.strip_suffix('/').unwrap_or(text);
    if ["", ".", "..", ".git"].contains(&name) || name.contains(['/', '\\', '*', '?', '\0']) {
        let message = format_args!("{text:?} is not the name of a folder that a tool makes");
        return Err(Error::invalid(message, "give one name, such as \"build\"; it counts at any depth"));
    }
    Ok(name.to_owned())
}

fn read_secret_table(reader: &SourceReader<'_>, table: &Node) -> Result<SecretRoute> {
    const KEYS: [&str; 9] = ["name", "host", "file", "command", "read_only", "methods", "paths", "header", "user"];
    let required = |key| table.get(key)?.ok_or_else(|| table.expected("a table with a name and a host"))?.text();
    let mut route = SecretRoute::new(required("name")?, required("host")?).map_err(|error| table.locate(error))?;
    if table.get("file")?.is_some() && table.get("command")?.is_some() {
        return Err(table.locate(Error::invalid("a secret has one source", "give file or command, and not both")));
    }
    for (key, node) in table.fields()? {
        let locate = |error| node.locate(error);
        match key.replace('-', "_").as_str() {
            "name" | "host" => {}
            "file" => {
                let (base, rest) = reader.split_base(node.text()?).map_err(locate)?;
                route = route.file(base.join(rest));
            }
            "command" => route = route.command(node.text()?),
            "read_only" if node.flag()? => route.set("read-only", "").map_err(locate)?,
            "read_only" => {}
            // An empty list would allow every method or path.
            "methods" | "paths" if node.list()?.is_empty() => return Err(node.expected("at least one item")),
            "methods" | "paths" => {
                for item in node.list()? {
                    route.set(key.trim_end_matches('s'), item.text()?).map_err(locate)?;
                }
            }
            "header" | "user" => route.set(key, node.text()?).map_err(locate)?,
            _ => {
                return Err(locate(Error::invalid(
                    "unknown key",
                    format_args!("the keys of a secret are {}", KEYS.join(", ")),
                )));
            }
        }
    }
    Ok(route)
}
