//! Having `git stash` leave the files that decide the boundary. The host would refuse to put those aside.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};

use cofferdam_protocol::git::Plan;

use super::command_line::CommandLine;

/// Whether `line` stashes the whole checkout, in a form that can take paths.
fn stashes_everything(line: &CommandLine) -> bool {
    let mut words = line.arguments().iter().map(|word| word.as_bytes()).peekable();
    words.next_if(|word| *word == b"push");
    while let Some(word) = words.next() {
        let is_short = word.starts_with(b"-") && !word.starts_with(b"--");
        if word == b"--message" || (is_short && word.ends_with(b"m")) {
            words.next();
        } else if !word.starts_with(b"-") || word == b"--" || word.starts_with(b"--pathspec") {
            return false;
        }
    }
    line.subcommand() == "stash"
}

/// The words to add to `line`. None unless one of those files has changes.
pub(super) fn exclusions(git: &Path, line: &CommandLine, plan: &Plan) -> io::Result<Vec<OsString>> {
    if plan.unstashed.is_empty() || !stashes_everything(line) {
        return Ok(Vec::new());
    }
    let has_untracked = line.has_letter("ua") || line.has_any(&["--include-untracked", "--all"]);
    let mut status = Command::new(git);
    status.args(line.options()).args(["--literal-pathspecs", "status", "--porcelain", "-z", "--no-renames"]);
    status.arg(if has_untracked { "-uall" } else { "-uno" }).arg("--").args(&plan.unstashed);
    // In another repository git refuses those paths, and lists nothing.
    let listed = status.stdin(Stdio::null()).stderr(Stdio::null()).output()?.stdout;
    let changed = listed.split(|&byte| byte == 0).filter_map(|entry| entry.get("XY ".len()..));
    let mut words: Vec<OsString> =
        changed.map(|path| OsStr::from_bytes(&[b":(top,literal,exclude)", path].concat()).into()).collect();
    if !words.is_empty() {
        words.splice(..0, ["--".into(), ":/".into()]);
    }
    Ok(words)
}
