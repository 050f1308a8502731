//! Where git's calls cannot be listened to: telling beforehand whether it might stop halfway at a protected path.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};

use cofferdam_protocol::git::Plan;

use super::line::Line;

/// These rewrite files to what the commits that they name hold.
const REWRITERS: [&str; 10] =
    ["bisect", "checkout", "cherry-pick", "merge", "read-tree", "rebase", "reset", "restore", "revert", "switch"];
/// What they are going to write is not in the repository yet.
const UNFORESEEABLE: [&str; 2] = ["am", "pull"];
const OUTSIDE: &str = "and on this provider git cannot change that; run it outside the sandbox";

/// Why git must not start, and what to do.
pub(super) fn obstacle(git: &Path, line: &Line, plan: &Plan) -> io::Result<Option<String>> {
    let ask = |words: &[&OsStr]| {
        let mut command = Command::new(git);
        let output = command.args(line.options()).args(words).stdin(Stdio::null()).stderr(Stdio::null()).output()?;
        io::Result::Ok(output.stdout.trim_ascii_end().to_vec())
    };
    let said = |text: &'static str| text.split(' ').map(OsStr::new).collect::<Vec<_>>();
    let config = ask(&said("rev-parse --path-format=absolute --git-path config"))?;
    if changes_settings(line) && plan.guarded.iter().any(|path| path.as_os_str().as_bytes() == config) {
        return Ok(Some(format!("it would change the repository's config, {OUTSIDE}")));
    }
    let name = line.subcommand();
    let rewrites = REWRITERS.contains(&name) || UNFORESEEABLE.contains(&name) || name == "stash";
    if !rewrites || ask(&said("rev-parse --show-toplevel"))? != plan.top.as_os_str().as_bytes() {
        return Ok(None);
    }
    let within = |magic: &str, path: &Path| {
        let mut spec = OsString::from(magic);
        spec.push(path.strip_prefix(&plan.top).ok()?);
        Some(spec)
    };
    let guarded: Vec<_> = plan.guarded.iter().filter_map(|path| within(":(top,literal)", path)).collect();
    let mut beside = vec![OsString::from(":(top)")];
    beside.extend(within(":(top,literal,exclude)", &plan.workspace));
    let sets = [
        (Some(guarded).filter(|paths| !paths.is_empty()), format!("is protected, {OUTSIDE}")),
        (
            (plan.top != plan.workspace).then_some(beside),
            format!("is outside the workspace; use -C {}", plan.top.display()),
        ),
    ];
    let mut questions = Vec::new();
    if UNFORESEEABLE.contains(&name) {
        questions.push(vec![OsString::from("ls-files"), "--full-name".into()]);
    }
    for commit in commits_named(line) {
        let mut range = OsString::from("HEAD...");
        range.push(&commit);
        questions.push(vec!["diff".into(), "--name-only".into(), commit.clone()]);
        questions.push(vec!["log".into(), "--format=".into(), "--name-only".into(), range]);
        if ["cherry-pick", "revert"].contains(&name) {
            questions.push(vec!["show".into(), "--format=".into(), "--name-only".into(), commit]);
        }
    }
    for (paths, why) in sets {
        for question in paths.iter().flat_map(|_| &questions) {
            let words = question.iter().map(OsString::as_os_str).chain([OsStr::new("--")]);
            let answer = ask(&words.chain(paths.iter().flatten().map(OsString::as_os_str)).collect::<Vec<_>>())?;
            if let Some(path) = String::from_utf8_lossy(&answer).lines().find(|path| !path.is_empty()) {
                return Ok(Some(format!("it might change {path}, which {why}")));
            }
        }
    }
    Ok(None)
}

fn changes_settings(line: &Line) -> bool {
    match line.subcommand() {
        "remote" => line.has_any(&["add", "remove", "rm", "rename", "set-url", "set-branches"]),
        "submodule" => line.has_any(&["add", "init", "deinit", "sync", "--init"]),
        "push" => line.has_letter("u") || line.has_any(&["--set-upstream"]),
        "branch" => {
            line.has_letter("mMut") || line.has_any(&["--move", "--track", "--set-upstream-to", "--unset-upstream"])
        }
        "checkout" | "switch" => {
            let starts_at_a_remote = line.arguments().iter().any(|word| word.as_bytes().starts_with(b"origin/"));
            line.has_letter("t") || line.has_any(&["--track"]) || (line.has_letter("bBcC") && starts_at_a_remote)
        }
        _ => false,
    }
}

/// What may name a commit in `line`, and those that it means without saying.
fn commits_named(line: &Line) -> Vec<OsString> {
    let mut named = Vec::new();
    for word in line.arguments().iter().take_while(|word| *word != "--") {
        match word.as_bytes().strip_prefix(b"--source=").or(word.as_bytes().strip_prefix(b"--onto=")) {
            Some(commit) => named.push(OsStr::from_bytes(commit).into()),
            None if word == "-" => named.push("@{-1}".into()),
            None if word.as_bytes().starts_with(b"-") => {}
            None => named.extend([word.clone(), OsStr::from_bytes(&[b"origin/", word.as_bytes()].concat()).into()]),
        }
    }
    match line.subcommand() {
        "stash" if line.has_any(&["list", "show", "drop", "clear"]) => named.clear(),
        "stash" => named.extend(["HEAD".into(), "stash".into()]),
        "merge" | "rebase" if named.is_empty() => named.push("@{upstream}".into()),
        "reset" if line.has_any(&["--hard", "--keep", "--merge"]) => named.push("HEAD".into()),
        "reset" => named.clear(),
        _ => {}
    }
    named
}
