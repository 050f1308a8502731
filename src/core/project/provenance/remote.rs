//! Asking a remote which commits it has. Only that can tell the user's pull from a command's imitation of one.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;
use std::sync::mpsc;
use std::time::Duration;

use cofferdam_base::error::{Error, ErrorKind, IoContext, Result};
use cofferdam_os::portable::OsStrExt;
use cofferdam_os::processes;
use cofferdam_policy::settings::Host;
use cofferdam_providers::guest;
use gix::ObjectId;

use crate::state::State;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER: u64 = 16 << 20;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Question {
    pub(super) address: Vec<u8>,
    pub(super) branches: Branches,
}

/// Which of a remote's branches count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Branches {
    All,
    Default,
}

/// The tips of those branches. Git runs outside any repository, so it reads the user's own settings alone.
pub(super) fn ask(question: &Question, host: &Host, state: &State) -> Result<Vec<ObjectId>> {
    let address = &question.address;
    let only_default = question.branches == Branches::Default;
    let git = host.program("git", None)?.ok_or_else(|| Error::new(ErrorKind::Unavailable, "git is not on PATH"))?;
    // Detached, git has no terminal to ask on, and leads a group that can be ended whole.
    let mut command = host.helper(&guest::NATIVE.install(state)?, None);
    command.arg("group").arg(&git).arg("ls-remote").args((!only_default).then_some("--heads"));
    command.arg("--").arg(OsStr::from_bytes(address)).args(only_default.then_some("HEAD"));
    command.envs([
        ("GIT_DIR", "/dev/null"),
        ("GIT_TERMINAL_PROMPT", "0"),
        ("GIT_ASKPASS", "false"),
        ("SSH_ASKPASS_REQUIRE", "never"),
        ("GCM_INTERACTIVE", "never"),
    ]);
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().on("run", &git)?;
    let (sender, answer) = mpsc::channel();
    if let Some(output) = child.stdout.take() {
        std::thread::spawn(move || {
            let lines = BufReader::new(output.take(MAX_ANSWER)).split(b'\n').map_while(std::io::Result::ok);
            // The pattern also matches a branch whose name ends so.
            let lines = lines.filter(|line| !only_default || line.ends_with(b"\tHEAD"));
            sender.send(
                lines.filter_map(|line| ObjectId::from_hex(line.split(|&byte| byte == b'\t').next()?).ok()).collect(),
            )
        });
    }
    let tips = answer.recv_timeout(TIMEOUT);
    processes::kill_group(&mut child);
    child.wait().on("wait for", &git)?;
    tips.map_err(|_| Error::new(ErrorKind::Unavailable, "the remote did not answer"))
}
