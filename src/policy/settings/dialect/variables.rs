//! The variables that choose and shape a sandbox, from the environment or from a `.env` file.

use cofferdam_base::error::{Error, Result};

use super::{Reading, Skipped, run_flags, variable_rule};
use crate::settings::directive::Directive;
use crate::settings::{Origin, PathEffect};

/// Highest first.
pub(crate) const NAMES: [&str; 15] = [
    "COFFERDAM_SANDBOX",
    "QWEN_SANDBOX",
    "GEMINI_SANDBOX",
    "COFFERDAM_SANDBOX_IMAGE",
    "QWEN_SANDBOX_IMAGE",
    "GEMINI_SANDBOX_IMAGE",
    "COFFERDAM_SANDBOX_PROXY_COMMAND",
    "QWEN_SANDBOX_PROXY_COMMAND",
    "GEMINI_SANDBOX_PROXY_COMMAND",
    "COFFERDAM_SYNC",
    "SANDBOX_SET_UID_GID",
    "SANDBOX_MOUNTS",
    "SANDBOX_ENV",
    "SANDBOX_PORTS",
    "SANDBOX_FLAGS",
];

/// `look_up` gives a variable's value and where it stands.
pub fn read(reading: &mut Reading<'_>, look_up: impl Fn(&str) -> Option<(String, Origin)>) -> Result<()> {
    for name in NAMES {
        let Some((value, origin)) = look_up(name).filter(|(value, _)| !value.trim().is_empty()) else { continue };
        let has_provider = reading.entries.iter().any(|entry| matches!(entry.value, Directive::Provider(_)));
        if name.ends_with("_SANDBOX") && has_provider {
            continue;
        }
        if is_another_programs(name, value.trim()) {
            let why = "its value is not of the kind that Cofferdam takes, so it must be meant for another program";
            reading.skipped.push(Skipped { origin: origin.to_string(), what: name.to_owned(), why: why.to_owned() });
            continue;
        }
        variable(reading, name, value.trim(), &origin).map_err(|error| match origin {
            Origin::Variable(_) => error.at(name),
            _ => error.at(format_args!("{origin}: {name}")),
        })?;
    }
    Ok(())
}

/// Applications have settings such as `SANDBOX_ENV=true` of their own. None of these could tighten the boundary.
fn is_another_programs(name: &str, value: &str) -> bool {
    let is_switch = ["true", "false", "yes", "no", "on", "off", "0"].contains(&value.to_ascii_lowercase().as_str());
    match name {
        "SANDBOX_ENV" => !value.contains('='),
        "SANDBOX_FLAGS" => !value.contains(['-', '$']),
        "SANDBOX_MOUNTS" => is_switch || value == "1",
        "SANDBOX_PORTS" => is_switch,
        _ => false,
    }
}

fn variable(reading: &mut Reading<'_>, name: &str, value: &str, origin: &Origin) -> Result<()> {
    let items = || value.split(',').map(str::trim).filter(|item| !item.is_empty());
    let directives = match name {
        "QWEN_SANDBOX" | "GEMINI_SANDBOX" => return reading.select(origin, value),
        "COFFERDAM_SANDBOX" => vec![Directive::Provider(value.parse()?)],
        "COFFERDAM_SYNC" => vec![Directive::Sync(switch(value)?)],
        "SANDBOX_SET_UID_GID" => vec![Directive::EngineRoot(!switch(value)?)],
        "SANDBOX_MOUNTS" => items().map(|item| run_flags::mount(item, PathEffect::AllowRead)).collect::<Result<_>>()?,
        "SANDBOX_ENV" => items().map(assignment).collect::<Result<_>>()?,
        "SANDBOX_PORTS" => items().map(|item| item.parse().map(Directive::Publish)).collect::<Result<_>>()?,
        "SANDBOX_FLAGS" => run_flags::read(value, |word| reading.expand(word))?,
        _ if name.ends_with("_IMAGE") => vec![Directive::Image(value.to_owned())],
        _ => vec![Directive::ProxyCommand(value.to_owned())],
    };
    directives.into_iter().for_each(|directive| reading.say(origin.clone(), directive));
    Ok(())
}

fn switch(value: &str) -> Result<bool> {
    match value.to_ascii_lowercase().as_str() {
        "1" | "true" => Ok(true),
        "0" | "false" => Ok(false),
        _ => Err(Error::invalid(format_args!("{value:?} is neither true nor false"), "write true or false")),
    }
}

/// Without a value it is most likely the rest of one that had a comma, and is not repeated here.
fn assignment(item: &str) -> Result<Directive> {
    if item.contains('=') {
        variable_rule(item)
    } else {
        Err(Error::invalid("an item has no =", "write NAME=VALUE,NAME=VALUE; a value cannot hold a comma"))
    }
}
