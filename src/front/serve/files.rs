//! The method `file`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use cofferdam::{Command, Execution, FileCall, FileInfo, Outcome, Reason, Stream};
use cofferdam_os::portable::OsStrExt;
use serde_json::{Value, json};

use super::requests::{Action, File};
use super::responses::Answer;
use super::values;
use crate::front::api::command::RunResult;
use crate::front::api::failure::{Failure, FailureKind, FileFailure};

/// Enough for a folder of 200,000 entries.
const MAX_CAPTURED: usize = 16 << 20;

pub(super) struct FileOperation {
    action: Action,
    path: PathBuf,
    window: Option<std::num::NonZeroU32>,
}

pub(super) fn prepare(
    File { action, path, size, window, .. }: File,
    project: &Path,
) -> Result<(Command, FileOperation), Failure> {
    let call = match (action, size) {
        (Action::Write, Some(size)) => FileCall::Write(size),
        (Action::Write, None) | (_, Some(_)) => {
            return Err(Failure::invalid("a write has a size, and nothing else has", "say how many bytes will follow"));
        }
        (Action::Read, None) => FileCall::Read,
        (Action::Stat, None) => FileCall::Stat,
        (Action::List, None) => FileCall::List,
        (Action::MakeFolder, None) => FileCall::MakeFolder,
        (Action::Remove, None) => FileCall::Remove,
        (Action::RemoveAll, None) => FileCall::RemoveAll,
        (Action::Resolve, None) => FileCall::Resolve,
    };
    let path = PathBuf::from(path);
    // Joined to the project, an empty path would name the whole project.
    if path.as_os_str().is_empty() {
        return Err(file_error("ENOENT", "the path is empty", None));
    }
    let path = project.join(path);
    Ok((Command::file(call, &path), FileOperation { action, path, window }))
}

fn file_error(errno: &str, message: &str, remedy: Option<&str>) -> Failure {
    let mut failure = Failure::new(FailureKind::File, message);
    failure.remedy = remedy.map(str::to_owned);
    failure.file = Some(Box::new(FileFailure { errno: Some(errno.to_owned()), path: "".into(), denials: Vec::new() }));
    failure
}

impl FileOperation {
    pub(super) async fn finish(self, call: &super::commands::Call, execution: Execution) -> Answer {
        let mut stdout = Vec::new();
        let mut stderr = Vec::new();
        let keep = |stream, bytes: &[u8]| {
            let kept = match stream {
                Stream::Stdout if self.action == Action::Read => return false,
                Stream::Stdout => &mut stdout,
                _ => &mut stderr,
            };
            if kept.len() <= MAX_CAPTURED {
                kept.extend_from_slice(bytes);
            }
            true
        };
        let outcome = call.relay_output(execution, self.window, keep).await?;
        if !outcome.success() {
            return Err(self.failure(&outcome, &String::from_utf8_lossy(&stderr)));
        }
        if stdout.len() > MAX_CAPTURED {
            return Err(file_error("E2BIG", "its listing is over the limit of 16 MiB", Some("use a command")));
        }
        let mut result = json!(RunResult::streamed(&outcome));
        match self.action {
            Action::Stat | Action::List => {
                result["files"] =
                    FileInfo::read_all(&stdout).map_err(cofferdam::Error::from)?.iter().map(describe).collect()
            }
            Action::Resolve => result["path"] = values::text(OsStr::from_bytes(&stdout)),
            _ => {}
        }
        Ok(result)
    }

    fn failure(&self, outcome: &Outcome, stderr: &str) -> Failure {
        let denial = outcome.denials.first();
        let remedy = denial.map(|denial| denial.remedy.as_str());
        let message = stderr.trim_end().rsplit(": ").next().unwrap_or_default();
        let mut failure = match (&outcome.errno, outcome.reason, denial) {
            (Some(errno), _, None) => file_error(errno, message, None),
            (Some(errno), _, Some(denial)) => file_error(errno, &format!("{message}: {}", denial.rule), remedy),
            // A rule has refused the call, or its change was held back.
            (None, Reason::Denied | Reason::Exited, Some(denial)) => file_error("EACCES", &denial.rule, remedy),
            (None, Reason::Timeout, _) => file_error("ETIMEDOUT", "the session's time-out ran out", None),
            (None, Reason::OutOfDisk, _) => file_error("ENOSPC", "the sandbox is out of disk", None),
            (None, Reason::OutOfMemory, _) => file_error("ENOMEM", "the sandbox is out of memory", None),
            (None, Reason::Cancelled, _) => Failure::cancelled(),
            (None, Reason::Lost, _) => Failure::new(FailureKind::Lost, "the sandbox was lost").with_remedy("try again"),
            (None, ..) => file_error("EIO", &format!("the call ended with the status {}", outcome.exit_code), None),
        };
        let errno = failure.file.and_then(|file| file.errno);
        failure.file =
            Some(Box::new(FileFailure { errno, path: values::text(&self.path), denials: outcome.denials.clone() }));
        failure
    }
}

fn describe(info: &FileInfo) -> Value {
    json!({
        "name": values::text(&info.name),
        "kind": info.kind,
        "is_link": info.is_link,
        "size": info.size,
        "mode": info.mode,
        "modified_ns": info.modified_ns,
    })
}
