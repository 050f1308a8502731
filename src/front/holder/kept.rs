//! The record that a session was started on purpose. It outlasts a kill, until the session is stopped.

use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, ErrorKind, IoContext, Result};
use cofferdam_base::files::{digest, read_limited, unless_absent};
use cofferdam_core::state::sockets::stop_command;
use cofferdam_core::state::write_atomically;
use cofferdam_policy::settings::{GlobalSandboxOptions, Settings};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
const MAX_FILE: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    /// Of the options, which may hold secrets and so are not stored.
    digest: String,
    /// For the user to recognise them by.
    options: Vec<String>,
}

impl Record {
    fn of(options: &GlobalSandboxOptions) -> Result<Self> {
        let says = Settings::of_later_call(options)?;
        let digest = digest([encode(&(&says, options.switched_on))?.as_slice()]);
        Ok(Self { version: VERSION, digest, options: says.options() })
    }
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value)
        .map_err(|error| Error::new(ErrorKind::Io, "cannot record the session's options").because(&error))
}

fn path(socket: &Path) -> PathBuf {
    socket.with_extension("kept")
}

pub(super) fn record(socket: &Path, options: &GlobalSandboxOptions) -> Result<()> {
    write_atomically(&path(socket), &encode(&Record::of(options)?)?, 0o600)
}

pub(super) fn forget(socket: &Path) -> Result<()> {
    unless_absent(std::fs::remove_file(path(socket))).on("remove", &path(socket)).map(drop)
}

pub(super) fn exists(socket: &Path) -> bool {
    path(socket).exists()
}

/// The options to bring a killed session back with; none if there was no such session. It is an error if
/// the caller's options do not tell them.
pub(super) fn options_to_revive(
    socket: &Path,
    name: &str,
    caller: &GlobalSandboxOptions,
) -> Result<Option<GlobalSandboxOptions>> {
    let file = path(socket);
    let Some(bytes) = unless_absent(read_limited(&file, MAX_FILE)).on("read", &file)? else { return Ok(None) };
    let mut how = "other options".to_owned();
    if let Ok(kept @ Record { version: VERSION, .. }) = serde_json::from_slice(&bytes) {
        for options in [caller.clone(), caller.bare()] {
            if Record::of(&options)?.digest == kept.digest {
                return Ok(Some(options));
            }
        }
        if !kept.options.is_empty() {
            how = kept.options.join(" ");
        }
    }
    Err(Error::new(
        ErrorKind::Conflict,
        format_args!("the session {name:?} was started with {how}, and has been killed"),
    )
    .with_remedy(format_args!("repeat that `cofferdam start`, or give the session up with `{}`", stop_command(name))))
}
