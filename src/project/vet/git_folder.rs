//! Telling a git folder as everyday git makes it from one that would have git run something.

use std::path::Path;

use crate::boundary::git::config::{self, Entry};
use crate::boundary::{git, path};
use crate::project::item::{Content, Item};

#[derive(Debug, PartialEq)]
pub(in crate::project) enum Judgement {
    Passes,
    /// With what may stand in its place.
    Fails(Option<Vec<u8>>),
}

/// Keys by section that name no program and no other config. An address that is a folder is followed and judged too.
const HARMLESS: &[(&str, &[&str])] = &[
    ("core", &["repositoryformatversion", "filemode", "bare", "logallrefupdates", "ignorecase", "precomposeunicode"]),
    ("core", &["symlinks", "autocrlf", "safecrlf", "eol", "sparsecheckout", "sparsecheckoutcone", "untrackedcache"]),
    ("core", &["splitindex", "quotepath", "whitespace", "commitgraph", "preloadindex"]),
    ("index", &["sparse", "version"]),
    ("extensions", &["objectformat", "worktreeconfig", "relativeworktrees"]),
    ("user", &["name", "email"]),
    ("remote", &["url", "pushurl", "fetch", "tagopt", "prune", "promisor", "partialclonefilter", "gh-resolved"]),
    ("branch", &["remote", "merge", "rebase", "description", "vscode-merge-base", "gh-merge-base"]),
    ("submodule", &["url", "active", "branch"]),
    ("init", &["defaultbranch"]),
    ("pull", &["rebase", "ff"]),
    ("push", &["default", "autosetupremote"]),
    ("fetch", &["prune"]),
    ("commit", &["gpgsign"]),
    ("tag", &["gpgsign"]),
    ("gc", &["auto"]),
    ("maintenance", &["auto", "strategy"]),
    ("lfs", &["repositoryformatversion", "access", "locksverify"]),
];
const STRATEGIES: [&str; 6] = ["ort", "recursive", "resolve", "octopus", "ours", "subtree"];

/// In a git folder: the files of a stopped rebase or cherry-pick that can name a command.
pub(in crate::project) const UNFINISHED: [&str; 3] =
    ["rebase-merge/git-rebase-todo", "rebase-merge/strategy", "sequencer/opts"];
/// Git's shell prompt puts these in `PS1` as they are.
pub(in crate::project) const COUNTERS: [&str; 4] =
    ["rebase-merge/msgnum", "rebase-merge/end", "rebase-apply/next", "rebase-apply/last"];

/// Judges a file in one of the [controls](git::CONTROLS) of `folder`, or one of its [`COUNTERS`].
pub(super) fn control(item: &Item, folder: &Path, workspace: &Path) -> Judgement {
    let (Ok(name), Content::File(text)) = (item.path.strip_prefix(folder), &item.content) else {
        return Judgement::Fails(None);
    };
    let passes = match name.to_str() {
        Some("config" | "config.worktree") => return settings(text, folder, workspace),
        Some("commondir") => git::common_of(folder).is_ok_and(|common| common != folder),
        Some(name) if COUNTERS.contains(&name) => text.trim_ascii().iter().all(u8::is_ascii_digit),
        _ => name.starts_with("hooks") && name.extension().is_some_and(|ending| ending == "sample"),
    };
    if passes { Judgement::Passes } else { Judgement::Fails(None) }
}

fn settings(text: &[u8], folder: &Path, workspace: &Path) -> Judgement {
    let Ok(entries) = config::parse(text) else { return Judgement::Fails(None) };
    let harmless: Vec<_> = entries.iter().filter(|entry| is_harmless(entry, folder, workspace)).collect();
    if harmless.len() == entries.len() {
        Judgement::Passes
    } else {
        Judgement::Fails(Some(harmless.into_iter().flat_map(Entry::to_text).collect()))
    }
}

fn is_harmless(entry: &Entry, folder: &Path, workspace: &Path) -> bool {
    let value = String::from_utf8_lossy(&entry.value);
    // `ext::` and its like name a helper program, and so does a scheme that git does not know.
    let scheme = value
        .split_once(':')
        .filter(|(scheme, rest)| !scheme.contains('/') && (rest.starts_with(':') || rest.starts_with("//")));
    let names_a_helper = scheme.is_some_and(|(scheme, rest)| {
        rest.starts_with(':') || !["file", "git", "http", "https", "ssh"].contains(&scheme)
    });
    match (entry.section.as_str(), entry.key.as_str()) {
        ("core", "worktree") => {
            path::resolve(&folder.join(&*value)).is_ok_and(|named| named.real.starts_with(workspace))
        }
        ("extensions", "refstorage") => ["files", "reftable"].contains(&&*value),
        // As `git lfs install` writes them.
        ("filter", _) if entry.subsection.as_deref() == Some(b"lfs") => {
            ["git-lfs clean -- %f", "git-lfs smudge -- %f", "git-lfs filter-process", "true"].contains(&&*value)
        }
        (section, key) => {
            !names_a_helper && HARMLESS.iter().any(|(known, keys)| section == *known && keys.contains(&key))
        }
    }
}

/// What `--continue` would run, if one of the [`UNFINISHED`] files names anything.
pub(in crate::project) fn pending_command(item: &Item) -> Option<String> {
    let Content::File(text) = &item.content else { return Some("what cannot be read here".to_owned()) };
    let text = String::from_utf8_lossy(text);
    let strategy = |name: &str| (!STRATEGIES.contains(&name.trim())).then(|| format!("git merge-{}", name.trim()));
    if item.path.ends_with("strategy") {
        strategy(&text)
    } else if item.path.ends_with("opts") {
        let Ok(entries) = config::parse(text.as_bytes()) else { return Some("what cannot be read here".to_owned()) };
        entries
            .iter()
            .filter(|entry| entry.key == "strategy")
            .find_map(|entry| strategy(&String::from_utf8_lossy(&entry.value)))
    } else {
        let commands = text.lines().filter_map(|line| line.trim_start().split_once([' ', '\t']));
        commands.filter(|(verb, _)| ["exec", "x"].contains(verb)).map(|(_, command)| command.trim().to_owned()).next()
    }
}
