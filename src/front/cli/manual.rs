//! `cofferdam completions` and `cofferdam man`, both made from the command line's own definition.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::front::stdio::print;

#[derive(clap::Args)]
pub(crate) struct Completions {
    /// The shell to complete in
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub(crate) struct Man {
    /// Write that page, and one for each subcommand, into this folder
    #[arg(long, value_name = "DIR")]
    into: Option<PathBuf>,
}

/// The usual values of options that take others too, such as aliases, and so cannot list them to clap.
const SUGGESTED_VALUES: [(&str, &[&str]); 6] = [
    ("provider", &["auto", "docker", "podman", "kubernetes", "os", "bwrap", "linux", "seatbelt", "windows", "none"]),
    ("fallback", &["os"]),
    ("network", &["none", "allowlist", "open", "host"]),
    ("mode", &["default", "autoEdit", "yolo", "plan"]),
    ("profile", &["mcp-restricted", "mcp-network"]),
    ("agent", &["claude", "codex", "gemini", "qwen"]),
];

fn with_suggested_values(command: clap::Command) -> clap::Command {
    let suggest = |arg: clap::Arg| match SUGGESTED_VALUES.iter().find(|(id, _)| arg.get_id() == id) {
        Some((_, values)) => arg.value_parser(values.to_vec()),
        None => arg,
    };
    command.mut_args(suggest).mut_subcommands(with_suggested_values)
}

pub(crate) fn completions(mut command: clap::Command, Completions { shell }: &Completions) -> Result<u8> {
    command.build();
    let mut command = with_suggested_values(command);
    let name = command.get_name().to_owned();
    let mut script = Vec::new();
    clap_complete::generate(*shell, &mut command, name, &mut script);
    print::line(String::from_utf8(script)?.trim_end());
    Ok(0)
}

pub(crate) fn man(command: clap::Command, Man { into }: &Man) -> Result<u8> {
    match into {
        Some(folder) => {
            let context = || format!("cannot write the pages into {}", folder.display());
            std::fs::create_dir_all(folder).with_context(context)?;
            clap_mangen::generate_to(command, folder).with_context(context)?;
        }
        None => {
            let mut page = Vec::new();
            clap_mangen::Man::new(command.disable_help_subcommand(true)).render(&mut page)?;
            print::line(String::from_utf8(page)?.trim_end());
        }
    }
    Ok(0)
}
