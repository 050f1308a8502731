//! The `settings.json` of Qwen Code and of Gemini CLI.

use std::time::Duration;

use cofferdam_base::error::{Error, Result};

use super::{SourceReader, whole_number};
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

pub fn read(reader: &mut SourceReader<'_>, root: &Node) -> Result<()> {
    // Older files have `sandbox` at the top. A table there is another tool's.
    let legacy = root.get("sandbox")?.filter(|node| !matches!(node.value, Value::Table(_)));
    if let Some(image) = root.get("tools.sandboxImage")? {
        reader.add_image(image)?;
    }
    match root.get("tools.sandbox")?.or(legacy) {
        Some(table @ Node { value: Value::Table(_), .. }) => sandbox_table(reader, table)?,
        Some(node) => select(reader, node)?,
        None => {}
    }
    if let Some(paths) = root.get("tools.sandboxAllowedPaths")? {
        reader.add_foreign_paths(PathEffect::AllowRead, paths)?;
    }
    if let Some(access) = root.get("tools.sandboxNetworkAccess")?
        && access.flag()?
    {
        reader.add(access.origin(), Directive::Network(Network::Open));
    }
    if let Some(table) = root.get("tools.executionSandbox")? {
        execution_sandbox(reader, table)?;
    }
    for name in root.list_at("security.environmentVariableRedaction.blocked")? {
        reader.add(name.origin(), Directive::Env(EnvRule::Remove(name.text()?.into())));
    }
    Ok(())
}

fn select(reader: &mut SourceReader<'_>, node: &Node) -> Result<()> {
    let text = reader.expand(node.scalar()?);
    if text.trim().is_empty() {
        return Ok(());
    }
    reader.select_provider(&node.origin(), &text).map_err(|error| node.locate(error))?;
    Ok(())
}

fn sandbox_table(reader: &mut SourceReader<'_>, table: &Node) -> Result<()> {
    let enabled = table.get("enabled")?;
    let provider = table.get("provider")?.or(table.get("command")?);
    let provider = provider.filter(|node| !node.text().is_ok_and(|text| text.trim().is_empty()));
    match (enabled, provider) {
        (Some(enabled), _) if !enabled.flag()? => reader.add(enabled.origin(), OFF),
        (_, Some(node)) | (Some(node), None) => select(reader, node)?,
        (None, None) => {}
    }
    for (key, node) in table.unique_fields()? {
        match key {
            "enabled" | "provider" | "command" => {}
            "image" => reader.add_image(node)?,
            "dockerfile" => reader.add_dockerfile(node)?,
            "buildArgs" => reader.add_build_arguments(node)?,
            "containerOptions" => container_options(reader, node)?,
            "allowedPaths" => reader.add_foreign_paths(PathEffect::AllowRead, node)?,
            "networkAccess" => reader.add(node.origin(), network_access(node.flag()?)),
            _ => reader.skip_unsupported(node, SANDBOX_KEYS),
        }
    }
    Ok(())
}

fn network_access(is_open: bool) -> Directive {
    Directive::Network(if is_open { Network::Open } else { Network::None })
}

fn container_options(reader: &mut SourceReader<'_>, table: &Node) -> Result<()> {
    for (key, node) in table.unique_fields()? {
        let text = || node.scalar().map(|text| reader.expand(text));
        let locate = |error| node.locate(error);
        let directive = match (key, &node.value) {
            ("memory", _) => Directive::Memory(text()?.parse().map_err(locate)?),
            ("cpus", _) => Directive::Cpus(text()?.parse().map_err(locate)?),
            ("timeout", _) => Directive::Timeout(milliseconds(&text()?).map_err(locate)?),
            ("network", Value::Flag(open)) => network_access(*open),
            ("network", _) => Directive::Network(text()?.parse().map_err(locate)?),
            _ => {
                reader.skip_unsupported(node, &["memory", "cpus", "timeout", "network"]);
                continue;
            }
        };
        reader.add(node.origin(), directive);
    }
    Ok(())
}

/// A bare number counts milliseconds here.
fn milliseconds(text: &str) -> Result<Duration> {
    let Ok(count) = text.trim().parse::<f64>() else { return parse_duration(text) };
    let count: std::num::NonZeroU64 = whole_number(&count.to_string())?;
    Ok(Duration::from_millis(count.get()))
}

/// Qwen Code's sandbox for single commands.
fn execution_sandbox(reader: &mut SourceReader<'_>, table: &Node) -> Result<()> {
    for (key, node) in table.unique_fields()? {
        let directive = match (key, node.scalar()?) {
            ("filesystem", "read-only") => Directive::ReadOnly(true),
            ("filesystem", "workspace-write") => Directive::ReadOnly(false),
            ("network", "open") => Directive::Network(Network::Open),
            ("network", "closed") => Directive::Network(Network::None),
            ("backend", "auto") => Directive::Provider(ProviderChoice::Os),
            ("backend", _) => Directive::Provider(node.parse()?),
            (_, value) => {
                let remedy =
                    "filesystem takes read-only or workspace-write, network open or closed, and backend auto or bwrap";
                return Err(node.locate(Error::invalid(format_args!("{value:?} is not known here"), remedy)));
            }
        };
        reader.add(node.origin(), directive);
    }
    Ok(())
}
