//! Judging the files of a git folder.

use std::collections::HashSet;
use std::path::Path;

use cofferdam_policy::boundary::git;
use cofferdam_policy::boundary::git::config::{self, Entry};
use cofferdam_policy::boundary::git::ordinary::{holds_nothing_to_protect, is_harmless, is_harmless_hook};
use gix::bstr::ByteSlice;

use crate::project::protect::item::{Content, Item};

#[derive(Debug, PartialEq)]
pub(in crate::project) enum Judgement {
    Passes,
    /// With what may stand in its place.
    Fails(Option<Vec<u8>>),
}

const STRATEGIES: [&str; 6] = ["ort", "recursive", "resolve", "octopus", "ours", "subtree"];

/// In a git folder: the files of a stopped rebase or cherry-pick that can name a command.
pub(in crate::project) const UNFINISHED: [&str; 3] =
    ["rebase-merge/git-rebase-todo", "rebase-merge/strategy", "sequencer/opts"];
/// Git's shell prompt puts these in `PS1` as they are.
pub(in crate::project) const COUNTERS: [&str; 4] =
    ["rebase-merge/msgnum", "rebase-merge/end", "rebase-apply/next", "rebase-apply/last"];

/// Judges a file in one of the [controls](git::CONTROLS) of `folder`, or one of its [`COUNTERS`]. `former` is what
/// the user had there.
pub(super) fn control(item: &Item, former: Option<&[u8]>, folder: &Path, top: &Path) -> Judgement {
    let (Ok(name), Content::File(text)) = (item.path.strip_prefix(folder), &item.content) else {
        return Judgement::Fails(None);
    };
    let passes = match name.to_str() {
        Some("config" | "config.worktree") => return settings(text, former, folder, top),
        Some("commondir") => git::common_of(folder).is_ok_and(|common| common != folder),
        Some(name) if COUNTERS.contains(&name) => text.trim_ascii().iter().all(u8::is_ascii_digit),
        _ => name.starts_with("hooks") && is_harmless_hook(name, text),
    };
    if passes { Judgement::Passes } else { Judgement::Fails(None) }
}

fn settings(text: &[u8], former: Option<&[u8]>, folder: &Path, top: &Path) -> Judgement {
    let Ok(entries) = config::parse(text) else { return Judgement::Fails(None) };
    let users_entries = former.and_then(|text| config::parse(text).ok()).unwrap_or_default();
    let may_stay = |entry: &&Entry| {
        users_entries.contains(entry)
            || (is_harmless(entry, folder, top) && !(former.is_some() && moves_checkout(entry)))
    };
    let harmless: Vec<_> = entries.iter().filter(may_stay).collect();
    if harmless.len() == entries.len() {
        Judgement::Passes
    } else {
        Judgement::Fails(Some(harmless.into_iter().flat_map(Entry::to_text).collect()))
    }
}

/// The entries that a new text of a config adds, if it adds, drops and moves only harmless ones. Else, what is wrong.
pub(in crate::project) fn config_change(
    old: &[u8],
    new: &[u8],
    folder: &Path,
    top: &Path,
) -> Result<Vec<Entry>, String> {
    let (Ok(before), Ok(after)) = (config::parse(old), config::parse(new)) else {
        return Err("it is no valid config".into());
    };
    // Hooks and programs that are named by a relative path are looked for where these say that the checkout is.
    let is_plain_submodule = folder.iter().any(|name| name == "modules")
        && git::folder_of(top).is_ok_and(|own| own.as_deref() != Some(folder))
        && holds_nothing_to_protect(folder, top).is_ok_and(|it| it);
    let needs_trust = |entry: &&Entry| {
        !is_harmless(entry, folder, top) || (moves_checkout(entry) && !(is_plain_submodule && entry.key == "worktree"))
    };
    let had: Vec<_> = before.iter().filter(needs_trust).collect();
    let has: Vec<_> = after.iter().filter(needs_trust).collect();
    if had != has {
        let added_or_dropped = has.iter().chain(&had).find(|entry| had.contains(entry) != has.contains(entry));
        // If there is none, they have changed places.
        let name = added_or_dropped.or(has.first()).map(|entry| entry.name()).unwrap_or_default();
        return Err(format!("{name} could make git run a program"));
    }
    // Git and our parser might read anything odder in two ways.
    let old_lines: HashSet<_> = old.split(|&byte| byte == b'\n').collect();
    if !new.split(|&byte| byte == b'\n').all(|line| old_lines.contains(line) || is_as_git_writes(line)) {
        return Err("it has a line that git would not have written".into());
    }
    Ok(after.into_iter().filter(|entry| !before.contains(entry)).collect())
}

fn moves_checkout(entry: &Entry) -> bool {
    entry.section == "core" && (entry.key == "bare" || entry.key == "worktree")
}

fn is_as_git_writes(line: &[u8]) -> bool {
    let is_name =
        |name: &[u8]| !name.is_empty() && name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'-');
    let is_text = |text: &[u8]| !text.iter().any(|byte| byte.is_ascii_control());
    let (name, rest) = line.split_at(line.iter().position(|&byte| byte == b' ').unwrap_or(line.len()));
    match (name, rest) {
        ([], []) => true,
        ([b'[', section @ .., b']'], []) => is_name(section),
        ([b'[', section @ ..], [b' ', b'"', subsection @ .., b'"', b']']) => {
            is_name(section)
                && is_text(subsection)
                && !subsection.replace(br"\\", "").replace(br#"\""#, "").iter().any(|byte| b"\"\\".contains(byte))
        }
        ([b'\t', key @ ..], [b' ', b'=', value @ ..]) => is_name(key) && is_text(value) && !value.ends_with(b"\\"),
        _ => false,
    }
}

/// What `--continue` would run, if one of the [`UNFINISHED`] files names anything.
pub(in crate::project) fn pending_command(item: &Item) -> Option<String> {
    const UNREADABLE: &str = "what cannot be read here";
    let Content::File(text) = &item.content else { return Some(UNREADABLE.to_owned()) };
    if item.path.ends_with("strategy") {
        return strategy_program(text);
    }
    if item.path.ends_with("opts") {
        let Ok(entries) = config::parse(text) else { return Some(UNREADABLE.to_owned()) };
        return entries.iter().filter(|entry| entry.key == "strategy").find_map(|entry| strategy_program(&entry.value));
    }
    for line in String::from_utf8_lossy(text).lines() {
        if let Some(("exec" | "x", command)) = line.trim_start().split_once([' ', '\t']) {
            return Some(command.trim().to_owned());
        }
    }
    None
}

/// The program that git runs for a merge strategy. None for one of its own.
fn strategy_program(name: &[u8]) -> Option<String> {
    let name = String::from_utf8_lossy(name);
    let name = name.trim();
    if STRATEGIES.contains(&name) { None } else { Some(format!("git merge-{name}")) }
}
