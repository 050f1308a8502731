//! The `settings.json` of Qwen Code and of Gemini CLI.

use std::time::Duration;

use cofferdam_base::error::{Error, Result};

use super::{Reading, whole_number};
use crate::settings::directive::{Directive, OFF};
use crate::settings::tree::{Node, Value};
use crate::settings::{EnvRule, Network, PathEffect, ProviderChoice, parse_duration};

const SANDBOX_KEYS: &[&str] = &[
    "enabled",
    "provider",
    "command",
    "image",
    "dockerfile",
    "buildArgs",
    "containerOptions",
    "allowedPaths",
    "networkAccess",
];

pub fn read(reading: &mut Reading<'_>, root: &Node) -> Result<()> {
    // Older files have it at the top. A table there is another tool's.
    let old = root.get("sandbox")?.filter(|node| !matches!(node.value, Value::Table(_)));
    if let Some(image) = root.get("tools.sandboxImage")? {
        reading.image(image)?;
    }
    match root.get("tools.sandbox")?.or(old) {
        Some(table @ Node { value: Value::Table(_), .. }) => sandbox_table(reading, table)?,
        Some(node) => select(reading, node)?,
        None => {}
    }
    if let Some(paths) = root.get("tools.sandboxAllowedPaths")? {
        reading.foreign_paths(PathEffect::AllowRead, paths)?;
    }
    if let Some(access) = root.get("tools.sandboxNetworkAccess")?
        && access.flag()?
    {
        reading.say(access.origin(), Directive::Network(Network::Open));
    }
    if let Some(table) = root.get("tools.executionSandbox")? {
        execution_sandbox(reading, table)?;
    }
    for name in root.get("security.environmentVariableRedaction.blocked")?.map_or(Ok(&[][..]), Node::list)? {
        reading.say(name.origin(), Directive::Env(EnvRule::Remove(name.text()?.into())));
    }
    Ok(())
}

fn select(reading: &mut Reading<'_>, node: &Node) -> Result<()> {
    match reading.expand(node.scalar()?) {
        text if text.trim().is_empty() => Ok(()),
        text => reading.select(&node.origin(), &text).map_err(|error| node.blame(error)),
    }
}

fn sandbox_table(reading: &mut Reading<'_>, table: &Node) -> Result<()> {
    let (enabled, provider) = (table.get("enabled")?, table.get("provider")?.or(table.get("command")?));
    let provider = provider.filter(|node| !node.text().is_ok_and(|text| text.trim().is_empty()));
    match (enabled, provider) {
        (Some(enabled), _) if !enabled.flag()? => reading.say(enabled.origin(), OFF),
        (_, Some(node)) | (Some(node), None) => select(reading, node)?,
        (None, None) => {}
    }
    for (key, node) in table.unique_fields()? {
        match key {
            "enabled" | "provider" | "command" => {}
            "image" => reading.image(node)?,
            "dockerfile" => reading.dockerfile(node)?,
            "buildArgs" => reading.build_arguments(node)?,
            "containerOptions" => container_options(reading, node)?,
            "allowedPaths" => reading.foreign_paths(PathEffect::AllowRead, node)?,
            "networkAccess" => reading.say(node.origin(), switch(node.flag()?)),
            _ => reading.unsupported(node, SANDBOX_KEYS),
        }
    }
    Ok(())
}

fn switch(open: bool) -> Directive {
    Directive::Network(if open { Network::Open } else { Network::None })
}

fn container_options(reading: &mut Reading<'_>, table: &Node) -> Result<()> {
    for (key, node) in table.unique_fields()? {
        let (text, blame) = (|| node.scalar().map(|text| reading.expand(text)), |error| node.blame(error));
        let directive = match (key, &node.value) {
            ("memory", _) => Directive::Memory(text()?.parse().map_err(blame)?),
            ("cpus", _) => Directive::Cpus(text()?.parse().map_err(blame)?),
            ("timeout", _) => Directive::Timeout(milliseconds(&text()?).map_err(blame)?),
            ("network", Value::Flag(open)) => switch(*open),
            ("network", _) => Directive::Network(text()?.parse().map_err(blame)?),
            _ => {
                reading.unsupported(node, &["memory", "cpus", "timeout", "network"]);
                continue;
            }
        };
        reading.say(node.origin(), directive);
    }
    Ok(())
}

/// A bare number counts milliseconds here.
fn milliseconds(text: &str) -> Result<Duration> {
    match text.trim().parse::<f64>() {
        Ok(count) => {
            whole_number::<std::num::NonZeroU64>(&count.to_string()).map(|count| Duration::from_millis(count.get()))
        }
        Err(_) => parse_duration(text),
    }
}

/// Qwen Code's sandbox for single commands.
fn execution_sandbox(reading: &mut Reading<'_>, table: &Node) -> Result<()> {
    for (key, node) in table.unique_fields()? {
        let directive = match (key, node.scalar()?) {
            ("filesystem", "read-only") => Directive::ReadOnly(true),
            ("filesystem", "workspace-write") => Directive::ReadOnly(false),
            ("network", "open") => switch(true),
            ("network", "closed") => switch(false),
            ("backend", "auto") => Directive::Provider(ProviderChoice::Os),
            ("backend", _) => Directive::Provider(node.parse()?),
            (_, value) => {
                let remedy =
                    "filesystem takes read-only or workspace-write, network open or closed, and backend auto or bwrap";
                return Err(node.blame(Error::invalid(format_args!("{value:?} is not known here"), remedy)));
            }
        };
        reading.say(node.origin(), directive);
    }
    Ok(())
}
