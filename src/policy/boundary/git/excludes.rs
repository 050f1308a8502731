//! What git in a sandbox is to pass over, besides what the lists that it can read say.
//!
//! Git only warns of a list that it cannot read. `git clean` would then delete the files that the list ignores, and
//! `git add` would stage them. So the patterns of a forbidden list join the sandbox's global excludes.

use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::files::{read_limited, unless_out_of_reach};
use cofferdam_os::names::SYSTEM;
use cofferdam_os::stamp::Stamps;

use super::GlobalConfig;
use super::config::Config;
use super::folders::{common_of, folder_of};
use crate::boundary::Draft;
use crate::boundary::rules::Exposure;

const MAX_LIST_BYTES: u64 = 4 << 20;

pub(super) struct Excludes {
    pub(super) text: Vec<u8>,
    /// The forbidden lists whose patterns are in the text.
    pub(super) hidden_lists: Vec<PathBuf>,
}

/// A path that commands cannot read.
struct Hidden<'a> {
    path: &'a Path,
    checkout: &'a Path,
    /// The path within that checkout.
    name: &'a Path,
}

impl Hidden<'_> {
    /// If this is one of git's lists, the folder of the checkout at which its patterns start.
    fn base_of_patterns(&self) -> Option<&Path> {
        if self.name == ".git/info/exclude" {
            Some(Path::new(""))
        } else if self.name.ends_with(".gitignore") {
            self.name.parent()
        } else {
            None
        }
    }
}

/// The user's own excludes, then the patterns of forbidden lists, and then the forbidden paths themselves.
pub(super) fn compose(draft: &Draft<'_>, global: &GlobalConfig, checkouts: &[PathBuf]) -> Result<Excludes> {
    let hidden = hidden_paths(draft, checkouts);
    let mut text = global.named_file("core.excludesFile", Some("ignore")).unwrap_or_default();
    text.push(b'\n');

    let mut lists: Vec<_> = hidden.iter().filter_map(|list| Some((list.base_of_patterns()?, list))).collect();
    // Of two lines the later wins, and of two lists the inner one.
    lists.sort_by_key(|(base, _)| base.components().count());
    let mut hidden_lists = Vec::new();
    for (base, list) in lists {
        hidden_lists.push(list.path.to_owned());
        if !list.path.is_file() {
            continue;
        }
        let content = unless_out_of_reach(read_limited(list.path, MAX_LIST_BYTES)).on("read", list.path)?;
        let patterns = patterns_from_the_top(&content.unwrap_or_default(), base);
        if !patterns.is_empty() {
            check_that_excludes_hold(draft, global, list)?;
        }
        text.extend(patterns);
    }

    for path in &hidden {
        text.extend(literal(path.name));
        text.push(b'\n');
    }
    Ok(Excludes { text, hidden_lists })
}

fn hidden_paths<'a>(draft: &'a Draft<'_>, checkouts: &'a [PathBuf]) -> Vec<Hidden<'a>> {
    let is_checkout = |folder: &&PathBuf| folder.join(".git").exists() || **folder == draft.settings.top;
    let checkouts: Vec<_> = checkouts.iter().filter(is_checkout).collect();
    let mut hidden = Vec::new();
    for path in draft.rules.paths().filter(|path| draft.rules.exposure(path) == Exposure::Hidden) {
        let around = checkouts
            .iter()
            .filter_map(|&checkout| Some(Hidden { path, checkout, name: path.strip_prefix(checkout).ok()? }));
        hidden.extend(around.min_by_key(|innermost| innermost.name.as_os_str().len()));
    }
    hidden
}

/// Refuses a forbidden list in a writable checkout for which git would read other global excludes than ours.
fn check_that_excludes_hold(draft: &Draft<'_>, global: &GlobalConfig, list: &Hidden<'_>) -> Result<()> {
    let Some(folder) = folder_of(list.checkout)? else { return Ok(()) };
    let files = [common_of(&folder)?.join("config"), folder.join("config.worktree")];
    let own = Config::read(&files, global.home.as_deref(), &mut Stamps::default())?;
    let has_own = own.values("core", "excludesfile").next().is_some();
    let shows_users_config = draft.rules.exposure(&draft.home_inside.join(".gitconfig")).shows_host();
    let has_users = shows_users_config && global.value("core.excludesFile").is_some();
    if (has_own || has_users) && draft.rules.exposure(&draft.settings.workspace) == Exposure::Write {
        let message = format!(
            "{} is forbidden and core.excludesFile is set, so `git clean` would delete the files that it ignores",
            list.path.display()
        );
        return Err(Error::unenforceable(message, "let commands read that file, or unset core.excludesFile"));
    }
    Ok(())
}

/// The patterns of a list in the folder `base`, as they must read in a list for the top. Comments are left out.
fn patterns_from_the_top(list: &[u8], base: &Path) -> Vec<u8> {
    let list = list.strip_prefix("\u{feff}".as_bytes()).unwrap_or(list);
    let mut text = Vec::new();
    for line in list.split(|&byte| byte == b'\n') {
        let mut pattern = line.strip_suffix(b"\r").unwrap_or(line);
        if pattern.trim_ascii().is_empty() || pattern.starts_with(b"#") {
            continue;
        }
        if let Some(negated) = pattern.strip_prefix(b"!") {
            text.push(b'!');
            pattern = negated;
        }
        if !base.as_os_str().is_empty() {
            // A pattern matches at any depth, unless it has a slash before its end.
            let trimmed = pattern.trim_ascii_end();
            let is_anchored = trimmed.strip_suffix(b"/").unwrap_or(trimmed).contains(&b'/');
            text.extend(literal(base));
            text.extend(if is_anchored { &b"/"[..] } else { b"/**/" });
            pattern = pattern.strip_prefix(b"/").unwrap_or(pattern);
        }
        text.extend(pattern);
        text.push(b'\n');
    }
    text
}

/// The pattern that matches just `name`, from the top.
fn literal(name: &Path) -> Vec<u8> {
    let mut pattern = vec![b'/'];
    for &byte in SYSTEM.with_slashes(name).iter() {
        match byte {
            b'\n' | b'\r' => pattern.push(b'?'),
            b'*' | b'?' | b'[' | b'\\' | b' ' => pattern.extend([b'\\', byte]),
            _ => pattern.push(byte),
        }
    }
    pattern
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::boundary::git::testing::shell;

    #[test]
    fn git_ignores_the_same_files_by_the_rewritten_patterns() {
        let list = "\u{feff}*.log\r\n# note\n\n!keep.log\n/top\ncache/  \ndeep/file\n**/any/one\n\\#hash\n";
        let files = "a.log keep.log top cache/x deep/file any/one '#hash' plain";
        for base in ["", "odd [name]"] {
            let top = tempfile::tempdir().unwrap();
            let make = format!(
                "git init -q && for folder in . other 'odd [name]' 'odd [name]/below'; do for file in {files}; do \
                 mkdir -p \"$(dirname \"$folder/$file\")\" && touch \"$folder/$file\"; done; done"
            );
            shell(top.path(), &make);
            let ignored = || shell(top.path(), "git ls-files --others --ignored --exclude-standard");
            let file = top.path().join(base).join(".gitignore");
            fs::write(&file, list).unwrap();
            let expected = ignored();
            assert!(expected.contains("below/a.log"), "{expected}");

            fs::remove_file(&file).unwrap();
            let patterns = patterns_from_the_top(list.as_bytes(), Path::new(base));
            fs::write(top.path().join(".git/info/exclude"), patterns).unwrap();
            assert_eq!(ignored(), expected, "{base}");
        }
    }
}
