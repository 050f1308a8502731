//! `cofferdam config`.

use anyhow::Result;
use cofferdam::{Configuration, GlobalSandboxOptions, Setting};
use serde_json::{Map, Value, json};

use super::options::{Sandbox, Workspace, each};
use super::print;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Print a JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sandbox: Sandbox,
}

pub(super) fn config(workspace: &Workspace, Args { json, sandbox }: &Args) -> Result<u8> {
    let configuration =
        Configuration::load(&each(sandbox.options(workspace)?, sandbox.timeout, GlobalSandboxOptions::timeout))?;
    let files: Vec<_> = configuration.files().iter().map(|file| file.display().to_string()).collect();
    if *json {
        let mut object: Map<_, _> =
            configuration.values().into_iter().map(|(name, setting)| (name.to_owned(), json!(setting))).collect();
        let about = [
            ("trust", json!(configuration.trust())),
            ("files", json!(files)),
            ("skipped", json!(configuration.skipped())),
        ];
        object.extend(about.map(|(name, value)| (name.to_owned(), value)));
        print::line(Value::Object(object));
        return Ok(0);
    }
    let rows = configuration.values().into_iter().flat_map(|(name, setting)| {
        let items = if setting.items.is_empty() { vec![setting] } else { setting.items };
        items.into_iter().map(move |Setting { value, origin, .. }| [name.to_owned(), shown(&value), origin])
    });
    print::table(rows);
    section("Read", files);
    section(
        "Skipped",
        configuration.skipped().iter().map(|it| format!("{}: {}: {}", it.origin, it.what, it.why)).collect(),
    );
    Ok(0)
}

fn shown(value: &Value) -> String {
    match value {
        Value::Null | Value::Array(_) => "-".to_owned(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn section(title: &str, lines: Vec<String>) {
    if !lines.is_empty() {
        print::line(format_args!("\n{title}:"));
        lines.into_iter().for_each(|line| print::line(format_args!("  {}", print::harmless(line))));
    }
}
