//! One run of `git ls-remote` on the host.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStdout, Stdio};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};

use cofferdam_base::error::{Error, ErrorKind, IoContext, Result};
use cofferdam_os::portable::OsStrExt;
use cofferdam_os::processes;
use cofferdam_policy::settings::Host;
use cofferdam_providers::guest;
use gix::ObjectId;

use crate::state::State;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: u64 = 16 << 20;

/// Which of a remote's branches count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::project::provenance) enum Branches {
    All,
    Default,
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::project::provenance) enum Answer {
    Pending,
    /// The remote has failed, named no branch, or taken too long.
    Silent,
    /// In the order of the branches' names.
    Tips(Vec<ObjectId>),
}

/// Git is ended when this is dropped.
pub(super) struct LsRemote {
    git: Child,
    tips: Receiver<Vec<ObjectId>>,
    started: Instant,
}

impl LsRemote {
    /// Git runs outside any repository, so it reads the user's own settings alone.
    pub(super) fn start(address: &[u8], branches: Branches, host: &Host, state: &State) -> Result<Self> {
        let program =
            host.program("git", None)?.ok_or_else(|| Error::new(ErrorKind::Unavailable, "git is not on PATH"))?;
        // Detached, git has no terminal to ask on, and leads a group that can be ended whole.
        let mut command = host.helper(&guest::NATIVE.install(state)?, None);
        command.arg("group").arg(&program).arg("ls-remote");
        let address = OsStr::from_bytes(address);
        match branches {
            Branches::All => command.args(["--heads", "--"]).arg(address),
            Branches::Default => command.arg("--").arg(address).arg("HEAD"),
        };
        command.envs([
            ("GIT_DIR", "/dev/null"),
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GIT_ASKPASS", "false"),
            ("SSH_ASKPASS_REQUIRE", "never"),
            ("GCM_INTERACTIVE", "never"),
        ]);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut git = command.spawn().on("run", &program)?;
        let (sender, tips) = mpsc::channel();
        if let Some(output) = git.stdout.take() {
            std::thread::spawn(move || sender.send(read_tips(output, branches)));
        }
        Ok(Self { git, tips, started: Instant::now() })
    }

    /// Never waits.
    pub(super) fn poll(&self) -> Answer {
        match self.tips.try_recv() {
            Ok(tips) if !tips.is_empty() => Answer::Tips(tips),
            Err(TryRecvError::Empty) if self.started.elapsed() < TIMEOUT => Answer::Pending,
            Ok(_) | Err(_) => Answer::Silent,
        }
    }
}

impl Drop for LsRemote {
    fn drop(&mut self) {
        // At its very start the process leads no group yet.
        let _ = self.git.kill();
        processes::kill_group(&mut self.git);
        let _ = self.git.wait();
    }
}

fn read_tips(output: ChildStdout, branches: Branches) -> Vec<ObjectId> {
    let mut tips = Vec::new();
    for line in BufReader::new(output.take(MAX_ANSWER_BYTES)).split(b'\n').map_while(std::io::Result::ok) {
        let Some(tab) = line.iter().position(|&byte| byte == b'\t') else { continue };
        // The pattern `HEAD` also matches a branch whose name ends so.
        if branches == Branches::All || &line[tab + 1..] == b"HEAD" {
            tips.extend(ObjectId::from_hex(&line[..tab]).ok());
        }
    }
    tips
}
