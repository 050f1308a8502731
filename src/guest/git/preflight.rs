//! Where git's calls cannot be listened to: telling beforehand whether it might stop halfway at a protected path.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};

use cofferdam_protocol::git::Plan;

use super::command_line::CommandLine;

/// Subcommands that rewrite files to match the commits that they name.
const REWRITERS: [&str; 10] =
    ["bisect", "checkout", "cherry-pick", "merge", "read-tree", "rebase", "reset", "restore", "revert", "switch"];
/// Subcommands whose changes are not in the repository yet, and so could touch any file.
const UNPREDICTABLE: [&str; 2] = ["am", "pull"];
const OUTSIDE: &str = "and on this provider git cannot change that; run it outside the sandbox";

/// Runs the real git with the options of the user's command line, to ask about the same repository.
struct Git<'a> {
    program: &'a Path,
    line: &'a CommandLine,
}

impl Git<'_> {
    fn output(&self, words: &[impl AsRef<OsStr>]) -> io::Result<Vec<u8>> {
        let mut command = Command::new(self.program);
        command.args(self.line.options()).args(words).stdin(Stdio::null()).stderr(Stdio::null());
        Ok(command.output()?.stdout.trim_ascii_end().to_vec())
    }

    /// The first path that one of `queries` lists among `pathspecs`.
    fn first_listed(&self, queries: &[Vec<OsString>], pathspecs: &[OsString]) -> io::Result<Option<String>> {
        for query in queries {
            let mut words = query.clone();
            words.push("--".into());
            words.extend_from_slice(pathspecs);
            let listed = self.output(&words)?;
            if let Some(path) = String::from_utf8_lossy(&listed).lines().find(|path| !path.is_empty()) {
                return Ok(Some(path.to_owned()));
            }
        }
        Ok(None)
    }
}

/// Why git must not start, and what to do.
pub(super) fn obstacle(program: &Path, line: &CommandLine, plan: &Plan) -> io::Result<Option<String>> {
    let git = Git { program, line };
    let config = git.output(&["rev-parse", "--path-format=absolute", "--git-path", "config"])?;
    if changes_settings(line) && plan.guarded.iter().any(|path| path.as_os_str().as_bytes() == config) {
        return Ok(Some(format!("it would change the repository's config, {OUTSIDE}")));
    }
    let name = line.subcommand();
    let rewrites = REWRITERS.contains(&name) || UNPREDICTABLE.contains(&name) || name == "stash";
    if !rewrites || git.output(&["rev-parse", "--show-toplevel"])? != plan.top.as_os_str().as_bytes() {
        return Ok(None);
    }

    let pathspec = |magic: &str, path: &Path| {
        let mut spec = OsString::from(magic);
        spec.push(path.strip_prefix(&plan.top).ok()?);
        Some(spec)
    };
    let queries = queries_for(line);
    let guarded: Vec<_> = plan.guarded.iter().filter_map(|path| pathspec(":(top,literal)", path)).collect();
    if !guarded.is_empty()
        && let Some(path) = git.first_listed(&queries, &guarded)?
    {
        return Ok(Some(format!("it might change {path}, which is protected, {OUTSIDE}")));
    }
    if plan.top != plan.workspace {
        let mut outside = vec![OsString::from(":(top)")];
        if let Some(exclusion) = pathspec(":(top,literal,exclude)", &plan.workspace) {
            outside.push(exclusion);
        }
        if let Some(path) = git.first_listed(&queries, &outside)? {
            let top = plan.top.display();
            return Ok(Some(format!("it might change {path}, which is outside the workspace; use -C {top}")));
        }
    }
    Ok(None)
}

/// Git commands that together list every file which `line` might change.
fn queries_for(line: &CommandLine) -> Vec<Vec<OsString>> {
    let name = line.subcommand();
    let mut queries = Vec::new();
    if UNPREDICTABLE.contains(&name) {
        queries.push(vec!["ls-files".into(), "--full-name".into()]);
    }
    for commit in commits_named(line) {
        let mut range = OsString::from("HEAD...");
        range.push(&commit);
        queries.push(vec!["diff".into(), "--name-only".into(), commit.clone()]);
        queries.push(vec!["log".into(), "--format=".into(), "--name-only".into(), range]);
        if ["cherry-pick", "revert"].contains(&name) {
            queries.push(vec!["show".into(), "--format=".into(), "--name-only".into(), commit]);
        }
    }
    queries
}

fn changes_settings(line: &CommandLine) -> bool {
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

/// The words of `line` that may name a commit, and the commits that its subcommand implies.
fn commits_named(line: &CommandLine) -> Vec<OsString> {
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
