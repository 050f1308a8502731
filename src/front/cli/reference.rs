//! Keeps `docs/reference.md` equal to what the command line's definition says.

use clap::{Arg, Command, CommandFactory};

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference.md");
const UPDATE: &str = "COFFERDAM_UPDATE_DOCS";
/// Listed once, at the top.
const FOR_ALL: [&str; 3] = ["workspace", "within_repository", "verbose"];

fn is_sandbox_option(arg: &&Arg) -> bool {
    arg.get_help_heading() == Some("Sandbox")
}

fn row(arg: &Arg) -> String {
    let short = arg.get_short().filter(|_| arg.get_long().is_some()).map(|short| format!("-{short}, "));
    let mut help = arg.get_help().map(ToString::to_string).unwrap_or_default().replace('*', r"\*");
    if arg.get_action().takes_values() {
        let choices: Vec<_> = arg.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
        help.extend((!choices.is_empty()).then(|| format!(": {}", choices.join(", "))));
        help.extend(arg.get_default_values().iter().map(|value| format!(" [default: {}]", value.display())));
    }
    if !arg.is_positional() && matches!(arg.get_action(), clap::ArgAction::Append) {
        help.push_str(". Repeats");
    }
    format!("| `{}{arg}` | {help} |\n", short.unwrap_or_default())
}

fn table<'a>(args: impl Iterator<Item = &'a Arg>) -> String {
    let rows: String = args.filter(|arg| !["help", "version"].contains(&arg.get_id().as_str())).map(row).collect();
    if rows.is_empty() { rows } else { format!("\n| Argument | Meaning |\n|---|---|\n{rows}") }
}

fn sections(command: &Command, path: &str) -> String {
    let section = |command: &Command| {
        let path = format!("{path}{}", command.get_name());
        if command.has_subcommands() {
            return sections(command, &format!("{path} "));
        }
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        let shared = command.get_arguments().find(is_sandbox_option);
        let shared = shared.map_or("", |_| " It takes the [sandbox options](#sandbox-options).");
        let own =
            command.get_arguments().filter(|arg| !is_sandbox_option(arg) && !FOR_ALL.contains(&arg.get_id().as_str()));
        format!("\n## {path}\n\n{about}.{shared}\n{}", table(own))
    };
    command.get_subcommands().filter(|command| !command.is_hide_set()).map(section).collect()
}

#[test]
fn the_reference_is_current() {
    let mut command = super::Cli::command().disable_help_subcommand(true);
    command.build();
    let run = command.find_subcommand("run").unwrap();
    let text = format!(
        "# Command reference\n\n<!-- Generated: {UPDATE}=1 cargo test --bin cofferdam -->\n\n\
         [Sessions](sessions.md) has the exit statuses. Every subcommand takes `--help`, and these:\n{}{}\
         \n## Sandbox options\n{}",
        table(command.get_arguments()),
        sections(&command, ""),
        table(run.get_arguments().filter(is_sandbox_option)),
    );
    if std::env::var_os(UPDATE).is_some() {
        std::fs::write(FILE, &text).unwrap();
    }
    assert!(std::fs::read_to_string(FILE).is_ok_and(|stored| stored == text), "run this test with {UPDATE}=1");
}
