//! What the way a command ended means to its caller.

use cofferdam_protocol::{Ending, Program};

use crate::command::Command;
use crate::outcome::{FAILED, Reason, TIMED_OUT};
use crate::sandbox::{Down, End};

pub(super) const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;
const KILLED: u8 = 128 + 9;

pub(super) struct Status {
    pub(super) exit_code: u8,
    pub(super) reason: Reason,
    /// A line that names the cause, where the code alone would not.
    pub(super) remark: Option<String>,
}

pub(super) fn interpret(end: End, command: &Command) -> Status {
    let program = match &command.program {
        Program::Direct(words) => words.first().map(|word| word.to_string_lossy()).unwrap_or_default(),
        Program::Shell(_) => "the shell".into(),
        Program::File(call, _) => call.name().into(),
    };
    let unstarted = |code, remark| (code, Reason::Exited, Some(remark));
    let (exit_code, reason, remark) = match end {
        End::Finished(Ending::Exited(code)) => (code, Reason::Exited, None),
        End::Finished(Ending::ExitedWide(code)) => (
            u8::MAX,
            Reason::Exited,
            Some(format!("{program} ended with the code {code} ({code:#x}), which counts as 255")),
        ),
        End::Finished(Ending::Signaled(signal)) => (signal | 128, Reason::Signaled, None),
        End::Finished(Ending::FileFailed(_)) => (1, Reason::Exited, None),
        End::Finished(Ending::NotFound) => unstarted(NOT_FOUND, format!("{program}: not found in the sandbox")),
        End::Finished(Ending::NoShell) => unstarted(
            NOT_FOUND,
            "the sandbox has no shell (neither bash nor sh): name a program after -- instead".into(),
        ),
        End::Finished(Ending::NotExecutable(why)) => unstarted(NOT_EXECUTABLE, format!("cannot run {program}: {why}")),
        End::Finished(Ending::BadFolder(why)) => {
            let folder = command.cwd.as_ref().map_or("the workspace".into(), |cwd| cwd.to_string_lossy());
            unstarted(FAILED, format!("cannot start in {folder}: {why}; `cofferdam why` says if it is out of view"))
        }
        End::Finished(Ending::NoResources(why)) => unstarted(
            FAILED,
            format!("the sandbox could not start a process: {why}; end some of its jobs, or raise --pids"),
        ),
        End::Finished(Ending::BadUser(why)) => unstarted(
            FAILED,
            format!("cannot change the user: {why}; in a session with --user root, add it or give UID[:GID]"),
        ),
        End::TimedOut(limit) => {
            (TIMED_OUT, Reason::Timeout, Some(format!("timed out after {}", humantime::format_duration(limit))))
        }
        End::OutOfMemory(limit) => (
            KILLED,
            Reason::OutOfMemory,
            Some(format!("out of memory: the sandbox reached its limit of {limit}; raise --memory")),
        ),
        End::OutOfDisk(shortage) => (KILLED, Reason::OutOfDisk, Some(shortage.to_string())),
        End::Cancelled => (KILLED, Reason::Cancelled, None),
        End::Down(Down::Closed) => {
            (FAILED, Reason::Cancelled, Some("the session was stopped under this command".into()))
        }
        End::Down(Down::Lost(cause)) => (FAILED, Reason::Lost, Some(format!("the sandbox was lost: {cause}"))),
    };
    Status { exit_code, reason, remark }
}
