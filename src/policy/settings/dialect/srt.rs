//! The settings of sandbox-runtime (srt), pi's `sandbox.json`, which has the same shape, and reeboot's config.

use cofferdam_base::error::Result;

use super::SourceReader;
use crate::settings::directive::{Directive, OFF};
use crate::settings::tree::{Node, Value};
use crate::settings::{Network, PathEffect, PathRule};

/// Keys of the top level that are about the sandbox, and ask for what we do not do.
const UNSUPPORTED: [&str; 8] = [
    "allowAppleEvents",
    "credentials",
    "enableWeakerNestedSandbox",
    "enableWeakerNetworkIsolation",
    "excludedCommands",
    "ignoreViolations",
    "mandatoryDenySearchDepth",
    "unsandboxedCommands",
];

pub fn read(reader: &mut SourceReader<'_>, root: &Node) -> Result<()> {
    read_enabled(reader, root.get("enabled")?)?;
    if let Some(table) = root.get("network")? {
        network(reader, table)?;
    }
    if let Some(table) = root.get("filesystem")? {
        filesystem(reader, table)?;
    }
    for key in UNSUPPORTED {
        if let Some(node) = root.get(key)? {
            reader.skip_unsupported(node, &[]);
        }
    }
    Ok(())
}

/// In srt, whatever `allowWrite` leaves out is read-only. A file counts as srt's if it has all the lists that srt
/// requires.
pub(crate) fn read_implied_read_only(reader: &mut SourceReader<'_>, root: &Node) -> Result<()> {
    let has = |key| root.get(key).is_ok_and(|node| node.is_some());
    let is_srt = ["filesystem.denyRead", "filesystem.denyWrite", "network.allowedDomains"].into_iter().all(has);
    let Some(writable) = root.get("filesystem.allowWrite")? else { return Ok(()) };
    if !is_srt {
        return Ok(());
    }
    let mut rules =
        writable.list()?.iter().filter_map(|item| reader.path_rule(PathEffect::AllowWrite, item.text().ok()?).ok());
    if !rules.any(|rule| rule.glob.is_none() && reader.workspace.starts_with(rule.path)) {
        reader.add(writable.origin(), Directive::ReadOnly(true));
    }
    Ok(())
}

pub(crate) fn read_reeboot(reader: &mut SourceReader<'_>, root: &Node) -> Result<()> {
    read_enabled(reader, root.get("extensions.core.sandbox")?)?;
    let Some(table @ Node { value: Value::Table(_), .. }) = root.get("sandbox")? else { return Ok(()) };
    for (key, node) in table.unique_fields()? {
        match key {
            "mode" => reader.add(node.origin(), Directive::Provider(node.parse()?)),
            _ => reader.skip_unsupported(node, &["mode"]),
        }
    }
    Ok(())
}

fn read_enabled(reader: &mut SourceReader<'_>, enabled: Option<&Node>) -> Result<()> {
    if let Some(enabled) = enabled
        && !enabled.flag()?
    {
        reader.add(enabled.origin(), OFF);
    }
    Ok(())
}

fn network(reader: &mut SourceReader<'_>, table: &Node) -> Result<()> {
    for (key, node) in table.unique_fields()? {
        match key {
            "allowedDomains" if node.list()?.is_empty() => reader.add(node.origin(), Directive::Network(Network::None)),
            "allowedDomains" if node.list()?.iter().any(|item| item.text().is_ok_and(|text| text.trim() == "*")) => {
                reader.add(node.origin(), Directive::Network(Network::Open))
            }
            "allowedDomains" => {
                for item in node.list()? {
                    reader.add_allowed_domain(item)?;
                }
            }
            "deniedDomains" => {
                for item in node.list()? {
                    reader.add(item.origin(), Directive::DenyDomain(item.parse()?));
                }
            }
            // Both always hold: a sandbox has a loopback of its own, and nobody is asked about other hosts.
            "allowLocalBinding" | "strictAllowlist" => {}
            _ => reader.skip_unsupported(node, &["allowedDomains", "deniedDomains"]),
        }
    }
    Ok(())
}

fn filesystem(reader: &mut SourceReader<'_>, table: &Node) -> Result<()> {
    for (key, node) in table.unique_fields()? {
        match key {
            "allowRead" => reader.add_foreign_paths(PathEffect::AllowRead, node)?,
            "allowWrite" => reader.add_foreign_paths(PathEffect::AllowWrite, node)?,
            "denyRead" => deny_reading(reader, node, table)?,
            "denyWrite" => reader.add_foreign_paths(PathEffect::Protect, node)?,
            "allowGitConfig" if node.flag()? => {
                let config = PathRule::new(PathEffect::AllowWrite, reader.workspace.join(".git/config"));
                reader.add(node.origin(), Directive::Path(config));
            }
            _ => reader.skip_unsupported(node, &["allowRead", "allowWrite", "denyRead", "denyWrite"]),
        }
    }
    Ok(())
}

/// In srt and pi, a path that is allowed inside a denied one can be read.
fn deny_reading(reader: &mut SourceReader<'_>, list: &Node, table: &Node) -> Result<()> {
    let mut allowed = Vec::new();
    for item in table.list_at("allowRead")? {
        let rule = reader.path_rule(PathEffect::AllowRead, &reader.expand(item.text()?));
        allowed.push(rule.map_err(|error| item.locate(error))?.path);
    }
    let first = reader.entries.len();
    reader.add_foreign_paths(PathEffect::Forbid, list)?;
    for entry in &mut reader.entries[first..] {
        if let Directive::Path(rule) = &mut entry.value {
            rule.yields =
                rule.glob.is_none() && allowed.iter().any(|it| it.starts_with(&rule.path) && *it != rule.path);
        }
    }
    Ok(())
}

/// Reports unknown top-level keys. Only for a file that holds nothing but sandbox settings.
pub(crate) fn note_unknown_keys(reader: &mut SourceReader<'_>, root: &Node) -> Result<()> {
    const KNOWN: [&str; 3] = ["enabled", "network", "filesystem"];
    for (key, node) in root.unique_fields()? {
        if !KNOWN.contains(&key) && !UNSUPPORTED.contains(&key) && !key.starts_with(['$', '_', '/']) {
            reader.skip_unsupported(node, &KNOWN);
        }
    }
    Ok(())
}
