//! What git's command line says.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use cofferdam_protocol::git::Plan;

/// Git's own options that take the next word as their value.
const WITH_VALUE: [&str; 7] = ["-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env", "--attr-source"];
/// Subcommands that only read, and so need no supervision.
const READERS: [&str; 31] = [
    "blame",
    "cat-file",
    "check-attr",
    "check-ignore",
    "count-objects",
    "daemon",
    "describe",
    "diff",
    "diff-files",
    "diff-index",
    "diff-tree",
    "for-each-ref",
    "fsck",
    "grep",
    "help",
    "http-backend",
    "log",
    "ls-files",
    "ls-remote",
    "ls-tree",
    "merge-base",
    "name-rev",
    "rev-list",
    "rev-parse",
    "shortlog",
    "show",
    "show-ref",
    "status",
    "upload-pack",
    "var",
    "version",
];
const COMMITTERS: [&str; 6] = ["am", "cherry-pick", "commit", "merge", "rebase", "revert"];

pub(super) struct CommandLine {
    /// All but git's own name.
    pub(super) words: Vec<OsString>,
    /// Where the subcommand is, or the end.
    split: usize,
}

impl CommandLine {
    pub(super) fn new(words: Vec<OsString>) -> Self {
        let mut split = 0;
        while let Some(option) = words.get(split).filter(|word| word.as_encoded_bytes().starts_with(b"-")) {
            split += if WITH_VALUE.iter().any(|known| option == known) { 2 } else { 1 };
        }
        Self { split: split.min(words.len()), words }
    }

    /// Git's own options.
    pub(super) fn options(&self) -> &[OsString] {
        &self.words[..self.split]
    }

    pub(super) fn subcommand(&self) -> &str {
        self.words.get(self.split).and_then(|word| word.to_str()).unwrap_or_default()
    }

    pub(super) fn arguments(&self) -> &[OsString] {
        self.words.get(self.split + 1..).unwrap_or_default()
    }

    pub(super) fn has_any(&self, words: &[&str]) -> bool {
        self.arguments().iter().any(|given| words.iter().any(|word| given == word))
    }

    /// Whether one of these letters is among its short options.
    pub(super) fn has_letter(&self, letters: &str) -> bool {
        let short = self.arguments().iter().filter_map(|word| word.to_str()?.strip_prefix('-'));
        short.filter(|rest| !rest.starts_with('-')).any(|rest| rest.contains(|letter| letters.contains(letter)))
    }

    pub(super) fn only_reads(&self) -> bool {
        self.split == self.words.len() || READERS.contains(&self.subcommand())
    }

    pub(super) fn makes_commits(&self) -> bool {
        let is_ending = self.has_any(&["--abort", "--quit", "--ff-only", "--no-gpg-sign"]);
        (COMMITTERS.contains(&self.subcommand()) && !is_ending)
            || (self.subcommand() == "tag" && self.has_letter("amF"))
    }

    /// Rewrites path arguments to use the workspace's real name. Returns the current folder under that name, if it is
    /// now under another.
    pub(super) fn use_real_names(&mut self, plan: &Plan) -> Option<PathBuf> {
        let renamed = |path: &Path| {
            let rest = plan.other_names.iter().find_map(|name| path.strip_prefix(name).ok())?;
            Some(plan.workspace.components().chain(rest.components()).collect::<PathBuf>())
        };
        if plan.other_names.is_empty() {
            return None;
        }
        let mut previous = OsString::new();
        for word in &mut self.words {
            // A word after an option may be a message or a pattern.
            let is_path =
                !previous.as_encoded_bytes().starts_with(b"-") || ["-C", "--"].map(OsStr::new).contains(&&*previous);
            previous.clone_from(word);
            if is_path && let Some(real) = renamed(Path::new(word)) {
                *word = real.into();
            }
        }
        renamed(&std::env::current_dir().ok()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(text: &str) -> CommandLine {
        CommandLine::new(text.split_whitespace().map(Into::into).collect())
    }

    #[test]
    fn the_subcommand_follows_gits_own_options() {
        assert_eq!(line("-C status -c a=b --no-pager switch log").subcommand(), "switch");
        assert!(line("-C x status").only_reads() && line("--version").only_reads() && line("-C").only_reads());
        assert!(!line("-C status my-alias").only_reads());
    }

    #[test]
    fn paths_are_renamed_and_messages_are_not() {
        let plan = Plan { workspace: "/real".into(), other_names: vec!["/workspace".into()], ..Plan::default() };
        let mut given = line("-C /workspace commit -m /workspace/a /workspace/a /workspace2");
        given.use_real_names(&plan);
        assert_eq!(given.words, line("-C /real commit -m /workspace/a /real/a /workspace2").words);
    }
}
