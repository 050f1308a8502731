//! The settings of sandbox-runtime (srt), pi's `sandbox.json`, which has the same shape, and reeboot's config.

use cofferdam_base::error::Result;

use super::Reading;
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

pub fn read(reading: &mut Reading<'_>, root: &Node) -> Result<()> {
    off_switch(reading, root.get("enabled")?)?;
    root.get("network")?.map_or(Ok(()), |table| network(reading, table))?;
    root.get("filesystem")?.map_or(Ok(()), |table| filesystem(reading, table))?;
    for key in UNSUPPORTED {
        root.get(key)?.into_iter().for_each(|node| reading.unsupported(node, &[]));
    }
    Ok(())
}

/// To srt, which requires all of these lists, what `allowWrite` leaves out is read-only.
pub(crate) fn read_implied(reading: &mut Reading<'_>, root: &Node) -> Result<()> {
    let has = |key| root.get(key).is_ok_and(|node| node.is_some());
    let is_srt = ["filesystem.denyRead", "filesystem.denyWrite", "network.allowedDomains"].into_iter().all(has);
    let Some(writable) = root.get("filesystem.allowWrite")?.filter(|_| is_srt) else { return Ok(()) };
    let mut rules =
        writable.list()?.iter().filter_map(|item| reading.path_rule(PathEffect::AllowWrite, item.text().ok()?).ok());
    if !rules.any(|rule| rule.glob.is_none() && reading.workspace.starts_with(rule.path)) {
        reading.say(writable.origin(), Directive::ReadOnly(true));
    }
    Ok(())
}

pub(crate) fn read_reeboot(reading: &mut Reading<'_>, root: &Node) -> Result<()> {
    off_switch(reading, root.get("extensions.core.sandbox")?)?;
    let table = root.get("sandbox")?.filter(|node| matches!(node.value, Value::Table(_)));
    for (key, node) in table.map_or(Ok(Vec::new()), Node::unique_fields)? {
        match key {
            "mode" => reading.say(node.origin(), Directive::Provider(node.parse()?)),
            _ => reading.unsupported(node, &["mode"]),
        }
    }
    Ok(())
}

fn off_switch(reading: &mut Reading<'_>, enabled: Option<&Node>) -> Result<()> {
    if let Some(enabled) = enabled
        && !enabled.flag()?
    {
        reading.say(enabled.origin(), OFF);
    }
    Ok(())
}

fn network(reading: &mut Reading<'_>, table: &Node) -> Result<()> {
    for (key, node) in table.unique_fields()? {
        match key {
            "allowedDomains" if node.list()?.is_empty() => {
                reading.say(node.origin(), Directive::Network(Network::None))
            }
            "allowedDomains" if node.list()?.iter().any(|item| item.text().is_ok_and(|text| text.trim() == "*")) => {
                reading.say(node.origin(), Directive::Network(Network::Open))
            }
            "allowedDomains" => node.list()?.iter().try_for_each(|item| reading.allow_domain(item))?,
            "deniedDomains" => {
                for item in node.list()? {
                    reading.say(item.origin(), Directive::DenyDomain(item.parse()?));
                }
            }
            // Always so: a sandbox has a loopback of its own, and nobody is asked about other hosts.
            "allowLocalBinding" | "strictAllowlist" => {}
            _ => reading.unsupported(node, &["allowedDomains", "deniedDomains"]),
        }
    }
    Ok(())
}

fn filesystem(reading: &mut Reading<'_>, table: &Node) -> Result<()> {
    for (key, node) in table.unique_fields()? {
        match key {
            "allowRead" => reading.foreign_paths(PathEffect::AllowRead, node)?,
            "allowWrite" => reading.foreign_paths(PathEffect::AllowWrite, node)?,
            "denyRead" => deny_reading(reading, node, table)?,
            "denyWrite" => reading.foreign_paths(PathEffect::Protect, node)?,
            "allowGitConfig" if node.flag()? => {
                let config = PathRule::new(PathEffect::AllowWrite, reading.workspace.join(".git/config"));
                reading.say(node.origin(), Directive::Path(config));
            }
            _ => reading.unsupported(node, &["allowRead", "allowWrite", "denyRead", "denyWrite"]),
        }
    }
    Ok(())
}

/// To these tools, a path that is allowed inside a denied one can be read.
fn deny_reading(reading: &mut Reading<'_>, list: &Node, table: &Node) -> Result<()> {
    let mut allowed = Vec::new();
    for item in table.get("allowRead")?.map_or(Ok(&[][..]), Node::list)? {
        let rule = reading.path_rule(PathEffect::AllowRead, &reading.expand(item.text()?));
        allowed.push(rule.map_err(|error| item.blame(error))?.path);
    }
    let first = reading.entries.len();
    reading.foreign_paths(PathEffect::Forbid, list)?;
    for entry in &mut reading.entries[first..] {
        if let Directive::Path(rule) = &mut entry.value {
            rule.yields =
                rule.glob.is_none() && allowed.iter().any(|it| it.starts_with(&rule.path) && *it != rule.path);
        }
    }
    Ok(())
}

/// For a file that is about the sandbox alone.
pub(crate) fn note_unknown_keys(reading: &mut Reading<'_>, root: &Node) -> Result<()> {
    const KNOWN: [&str; 3] = ["enabled", "network", "filesystem"];
    for (key, node) in root.unique_fields()? {
        if !KNOWN.contains(&key) && !UNSUPPORTED.contains(&key) && !key.starts_with(['$', '_', '/']) {
            reading.unsupported(node, &KNOWN);
        }
    }
    Ok(())
}
