//! `cofferdam config`.

use anyhow::Result;
use cofferdam::records::Setting;
use cofferdam::{Configuration, NamedSession};
use serde_json::{Map, Value, json};

use super::live;
use crate::front::api::options::{SandboxFlags, Workspace};
use crate::front::cli::session_name::SessionName;
use crate::front::stdio::print;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print a JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    session: SessionName,
    #[command(flatten)]
    sandbox: SandboxFlags,
}

pub(crate) async fn config(workspace: &Workspace, Args { json, session, sandbox }: &Args) -> Result<u8> {
    let options = sandbox.options_with_timeout(workspace)?;
    let live = live::ask(session, &options, NamedSession::live_options).await?;
    let configuration = Configuration::load(live.as_ref().unwrap_or(&options))?;
    let live = live.map(|_| session.name.clone());
    let files: Vec<_> = configuration.files().iter().map(|file| file.display().to_string()).collect();
    if *json {
        let mut object: Map<_, _> =
            configuration.values().into_iter().map(|(name, setting)| (name.to_owned(), json!(setting))).collect();
        let about = [
            ("trust", json!(configuration.trust())),
            ("files", json!(files)),
            ("live_session", json!(live)),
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
    section("As in the live session", live.into_iter().collect());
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
        for line in lines {
            print::line(format_args!("  {}", print::harmless(line)));
        }
    }
}
