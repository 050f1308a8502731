//! `cofferdam diff`.

use std::io::IsTerminal;

use anyhow::Result;
use cofferdam::Journal;
use cofferdam::records::FileDiff;

use super::changes::in_words;
use crate::front::api::changes::ChangesRequest;
use crate::front::api::options::Workspace;
use crate::front::stdio::print;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    which: ChangesRequest,
    /// Print one line for each file
    #[arg(long)]
    stat: bool,
}

pub(crate) fn diff(workspace: &Workspace, Args { which, stat }: &Args) -> Result<u8> {
    let mut diff = Journal::of(&workspace.options()?).diff(&which.selection()?)?;
    let (is_terminal, mut rows) = (std::io::stdout().is_terminal(), Vec::new());
    let has_colour = std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty())
        && std::env::var_os("TERM").is_none_or(|it| it != "dumb");
    for file in &mut diff {
        match file? {
            file if *stat => rows.push(row(&file)),
            file if is_terminal => print::bytes(for_reading(&file, has_colour).as_bytes()),
            file => print::bytes(file.patch.as_bytes()),
        }
    }
    print::table(rows);
    if diff.entries.is_empty() {
        print::remark("no recorded command has changed a file there");
    }
    in_words(&diff.refs).for_each(|moved| print::remark(format_args!("also moved {moved}")));
    diff.notices.into_iter().for_each(print::notice);
    Ok(0)
}

fn row(FileDiff { file, renamed_from, lines, .. }: &FileDiff) -> [String; 4] {
    let (change, name) = match renamed_from {
        Some(from) => ("renamed".to_owned(), format!("{} -> {}", from.display(), file.path.display())),
        None => (file.change.to_string(), file.path.display().to_string()),
    };
    let lines = lines.map_or_else(|| "binary".to_owned(), |(added, removed)| format!("+{added} -{removed}"));
    [change, name, lines, if file.runs_on_host { "[runs on the host]" } else { "" }.to_owned()]
}

fn for_reading(diff: &FileDiff, has_colour: bool) -> String {
    let paint = |colour: &str, line: &str| {
        if has_colour && !colour.is_empty() { format!("\x1b[{colour}m{line}\x1b[m\n") } else { format!("{line}\n") }
    };
    let mut text = if diff.file.runs_on_host { paint("1;33", "# This file runs on the host.") } else { String::new() };
    let mut is_header = true;
    for line in diff.readable.lines() {
        is_header = line.starts_with("diff --git ") || (is_header && !line.starts_with("@@"));
        let colour = match line.as_bytes().first() {
            _ if is_header => "1",
            Some(b'@') => "36",
            Some(b'+') => "32",
            Some(b'-') => "31",
            _ => "",
        };
        text += &paint(colour, line);
    }
    text
}
