//! The variables that choose and shape a sandbox, from the environment or from a `.env` file.

use cofferdam_base::error::{Error, Result};

use super::{Skipped, SourceReader, run_flags, variable_rule};
use crate::settings::directive::Directive;
use crate::settings::{Origin, PathEffect, ProviderChoice, ProviderKind};

/// In order of precedence, highest first.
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

/// `look_up` gives a variable's value and its origin.
pub fn read(reader: &mut SourceReader<'_>, look_up: impl Fn(&str) -> Option<(String, Origin)>) -> Result<()> {
    for name in NAMES {
        let Some((value, origin)) = look_up(name).filter(|(value, _)| !value.trim().is_empty()) else { continue };
        let has_provider = reader.entries.iter().any(|entry| matches!(entry.value, Directive::Provider(_)));
        if name.ends_with("_SANDBOX") && has_provider {
            continue;
        }
        if is_for_another_program(name, value.trim()) {
            let why = "its value is not of the kind that Cofferdam takes, so it must be meant for another program";
            reader.skipped.push(Skipped { origin: origin.to_string(), what: name.to_owned(), why: why.to_owned() });
            continue;
        }
        read_variable(reader, name, value.trim(), &origin).map_err(|error| match origin {
            Origin::Variable(_) => error.at(name),
            _ => error.at(format_args!("{origin}: {name}")),
        })?;
    }
    Ok(())
}

/// Applications have settings such as `SANDBOX_ENV=true` of their own. None of these could tighten the boundary.
fn is_for_another_program(name: &str, value: &str) -> bool {
    let is_switch = ["true", "false", "yes", "no", "on", "off", "0"].contains(&value.to_ascii_lowercase().as_str());
    match name {
        "SANDBOX_ENV" => !value.contains('='),
        "SANDBOX_FLAGS" => !value.contains(['-', '$']),
        "SANDBOX_MOUNTS" => is_switch || value == "1",
        "SANDBOX_PORTS" => is_switch,
        _ => false,
    }
}

fn read_variable(reader: &mut SourceReader<'_>, name: &str, value: &str, origin: &Origin) -> Result<()> {
    let items = || value.split(',').map(str::trim).filter(|item| !item.is_empty());
    let directives = match name {
        "QWEN_SANDBOX" | "GEMINI_SANDBOX" => match reader.select_provider(origin, value)? {
            ProviderChoice::Only(ProviderKind::None) => Vec::new(),
            _ => vec![Directive::OpenByDefault],
        },
        "COFFERDAM_SANDBOX" => vec![Directive::Provider(value.parse()?)],
        "COFFERDAM_SYNC" => vec![Directive::Sync(parse_bool(value)?)],
        "SANDBOX_SET_UID_GID" => vec![Directive::EngineRoot(!parse_bool(value)?)],
        "SANDBOX_MOUNTS" => items().map(|item| run_flags::mount(item, PathEffect::AllowRead)).collect::<Result<_>>()?,
        "SANDBOX_ENV" => items().map(parse_assignment).collect::<Result<_>>()?,
        "SANDBOX_PORTS" => items().map(|item| item.parse().map(Directive::Publish)).collect::<Result<_>>()?,
        "SANDBOX_FLAGS" => run_flags::read(value, |word| reader.expand(word))?,
        _ if name.ends_with("_IMAGE") => vec![Directive::Image(value.to_owned())],
        _ => vec![Directive::ProxyCommand(value.to_owned())],
    };
    for directive in directives {
        reader.add(origin.clone(), directive);
    }
    Ok(())
}

fn parse_bool(value: &str) -> Result<bool> {
    match value.to_ascii_lowercase().as_str() {
        "1" | "true" => Ok(true),
        "0" | "false" => Ok(false),
        _ => Err(Error::invalid(format_args!("{value:?} is neither true nor false"), "write true or false")),
    }
}

/// An item without `=` is most likely the rest of a value that had a comma, so the error does not quote it.
fn parse_assignment(item: &str) -> Result<Directive> {
    if item.contains('=') {
        variable_rule(item)
    } else {
        Err(Error::invalid("an item has no =", "write NAME=VALUE,NAME=VALUE; a value cannot hold a comma"))
    }
}
