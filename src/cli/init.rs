//! `cofferdam init`.

use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result};

use super::options::Workspace;
use super::print;

const CONFIG: &str = r#"# Cofferdam's settings for this project. Each key is the flag of the same name.
# `cofferdam config` shows what is in effect. What grants more needs `cofferdam trust` first.
version = 1

# provider = "auto"              # or docker, podman, os, bwrap, linux, seatbelt
# image = "host"                 # for docker and podman; "host" has this machine's own tools

# forbid = ["secrets", "**/*.pem"]
# protect = ["AGENTS.md"]
# allow_read = ["~/datasets"]
# allow_domain = ["github.com", "*.github.com"]

# memory = "4g"
# timeout = "10m"
"#;

pub(super) fn init(workspace: &Workspace) -> Result<u8> {
    create(&workspace.options()?.workspace().join(".cofferdam/config.toml"), CONFIG)?;
    Ok(0)
}

/// Never replaces a file.
fn create(file: &Path, text: &str) -> Result<()> {
    let write = || {
        file.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        std::fs::File::create_new(file)?.write_all(text.as_bytes())
    };
    let shown = print::harmless(file.display());
    match write() {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && file.exists() => {
            print::line(format_args!("kept {shown}"))
        }
        written => written
            .map(|()| print::line(format_args!("wrote {shown}")))
            .with_context(|| format!("cannot write {shown}"))?,
    }
    Ok(())
}
