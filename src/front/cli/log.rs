//! `cofferdam log`.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use cofferdam::records::LogEntry;
use cofferdam::{AuditLog, Decision};
use cofferdam_os::names::RealPath;

use super::changes;
use crate::front::api::options::{self, Workspace};
use crate::front::stdio::print::{escaped, harmless, remark};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Keep printing entries as they are written
    #[arg(short, long)]
    follow: bool,
    /// Only entries in which something was refused
    #[arg(long)]
    denied: bool,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

pub(crate) fn log(workspace: &Workspace, args: &Args) -> Result<u8> {
    let project = workspace.named().map(|folder| folder.real()).transpose()?;
    let is_wanted = |entry: &LogEntry| {
        (!args.denied || !entry.denials.is_empty() || entry.verdict == Decision::Deny)
            && project.as_ref().is_none_or(|project| project.to_string_lossy() == entry.workspace)
    };
    let mut log = AuditLog::open(&options::without_project())?;
    loop {
        match log.next_entry()? {
            Some(entry) if is_wanted(&entry) => {
                let text = if args.json { escaped(&serde_json::to_string(&entry)?) } else { describe(&entry) };
                if writeln!(std::io::stdout(), "{text}").is_err() {
                    return Ok(0);
                }
            }
            Some(_) => {}
            None if args.follow => std::thread::sleep(FOLLOW_INTERVAL),
            None => {
                if log.damaged_lines() > 0 {
                    remark(format_args!("the audit log has {} damaged lines, which are left out", log.damaged_lines()));
                }
                return Ok(0);
            }
        }
    }
}

fn describe(entry: &LogEntry) -> String {
    let LogEntry { time, session, command, duration_ms, .. } = entry;
    let provider = match (entry.provider, entry.id.and(entry.exit_code)) {
        (Some(provider), _) => provider.to_string(),
        (None, Some(_)) => "host".to_owned(),
        (None, None) => "agent".to_owned(),
    };
    let result = match (entry.verdict, entry.exit_code) {
        (Decision::Deny, _) if let Some(name) = &entry.secret => format!("denied {name}"),
        _ if let Some(name) = &entry.secret => format!("used {name}"),
        (Decision::Deny, _) => "denied".to_owned(),
        (_, Some(_)) if entry.error.is_some() => "not started".to_owned(),
        (_, Some(code)) => format!("exit {code}, {duration_ms} ms"),
        (Decision::AskUser, None) => "asked".to_owned(),
        (_, None) => "allowed".to_owned(),
    };
    let mut lines = vec![harmless(format_args!("{time}  {session}  {provider}  [{result}]  {command}"))];
    for denial in &entry.denials {
        lines.push(harmless(format_args!("    refused {}: {}", denial.target, denial.rule)));
    }
    if let Some(id) = entry.id
        && !entry.changes.is_empty()
    {
        lines.push(harmless(format_args!("    {id}: {}", changes::summarize(&entry.changes))));
    }
    if let Some(error) = &entry.error {
        lines.push(harmless(format_args!("    {error}")));
    }
    lines.join("\n")
}
