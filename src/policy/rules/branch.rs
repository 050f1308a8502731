//! Which branch a line may act on, for rules that hold only on some.

use std::path::{Path, PathBuf};

use cofferdam_base::error::Result;
use cofferdam_os::stamp::Stamps;

use super::shell;
use crate::boundary::git::config::Config;
use crate::boundary::git::refs::{self, Target};
use crate::boundary::git::{self, Format};

/// After one of these words, there is no telling which repository or branch is meant.
const WORDS_THAT_HIDE_THE_BRANCH: [&str; 13] = [
    "cd",
    "pushd",
    "popd",
    "eval",
    "source",
    "-C",
    "-c",
    "--git-dir",
    "--chdir",
    "symbolic-ref",
    "config",
    "rebase",
    "gh",
];

/// Every branch that may be checked out while `line` runs in `folder`, or that a plain push of it may update.
/// Returns `None` if the branch could be any.
pub(super) fn possible(line: &str, folder: &Path, user_configs: &[PathBuf]) -> Option<Vec<String>> {
    let mut branches = named_in(line)?;
    match of_checkout(folder, user_configs, &branches) {
        Ok(found) => branches.extend(found?),
        Err(error) => {
            tracing::debug!(%error, "the branch is unknown");
            return None;
        }
    }
    Some(branches)
}

/// The branches that `line` may switch to. Returns `None` if they could be any.
fn named_in(line: &str) -> Option<Vec<String>> {
    let mut named = Vec::new();
    for command in shell::parse(line).ok()? {
        let plain = command.forms.last().unwrap_or(&command.text);
        let is_git = plain.starts_with("git ");
        let changes_branch = ["git switch ", "git checkout ", "git branch "].iter().any(|it| plain.starts_with(it));
        // Options before git's subcommand are gone from the plain form, and so are a wrapper's.
        let subcommand = plain.split(' ').nth(if is_git { 1 } else { 0 }).unwrap_or_default();
        let leading = command.text.split_whitespace().take_while(|word| *word != subcommand).chain([subcommand]);
        let mut names = leading.filter_map(|word| word.split('=').next());
        if names.any(|name| WORDS_THAT_HIDE_THE_BRANCH.contains(&name) || name.starts_with("GIT_")) {
            return None;
        }
        if !changes_branch {
            continue;
        }
        for word in plain.split(' ').skip(2) {
            if word == "-" || word.contains(['$', '`', '@', '\'', '*']) {
                return None;
            }
            // `switch --track origin/main` makes `main`, and so does `switch -cmain`.
            named.push(word.to_owned());
            if let Some(last_part) = word.rsplit(['/', '=']).next() {
                named.push(last_part.to_owned());
            }
            if word.starts_with('-')
                && let Some(attached) = word.get(2..)
            {
                named.push(attached.to_owned());
            }
        }
    }
    Some(named)
}

/// The branch that is checked out, and those that a plain push updates. Returns `None` if they could be any.
fn of_checkout(folder: &Path, user_configs: &[PathBuf], switched_to: &[String]) -> Result<Option<Vec<String>>> {
    let Some(git_folder) = folder.ancestors().find_map(|root| git::folder_of(root).transpose()).transpose()? else {
        return Ok(None);
    };
    let common = git::common_of(&git_folder)?;
    let head = refs::read_head(&git_folder, Format::read(&common)?.refs, &mut Stamps::default())?;
    let Some(Target::Symbolic(head)) = head else { return Ok(None) };
    let head = String::from_utf8_lossy(&head);
    let Some(branch) = head.strip_prefix("refs/heads/") else { return Ok(None) };
    let files = [user_configs, &[common.join("config")]].concat();
    let config = Config::read(&files, None, &mut Stamps::default())?;
    if config.values("remote", "push").chain(config.values("remote", "mirror")).next().is_some() {
        return Ok(None);
    }
    let mut branches = vec![branch.to_owned()];
    match config.values("push", "default").next_back() {
        None | Some(b"simple" | b"current" | b"nothing") => {}
        Some(b"upstream" | b"tracking") if switched_to.is_empty() => {
            let of_branch = config.entries.iter().filter(|it| it.subsection.as_deref() == Some(branch.as_bytes()));
            let upstreams = of_branch.filter(|it| it.key == "merge").map(|it| String::from_utf8_lossy(&it.value));
            branches.extend(upstreams.map(|name| name.trim_start_matches("refs/heads/").to_owned()));
        }
        Some(_) => return Ok(None),
    }
    Ok(Some(branches))
}

#[cfg(test)]
mod tests {
    use super::named_in;

    #[test]
    fn a_line_that_may_go_anywhere_has_no_known_branch() {
        for line in ["cd x && git push", "git -C x push", "git switch - && git push", "GIT_DIR=x git push", "a ("] {
            assert_eq!(named_in(line), None, "{line}");
        }
        assert_eq!(named_in("git commit -c x -m cd && git push"), Some(Vec::new()));
        assert!(named_in("git switch -t origin/main; git push").unwrap().contains(&"main".to_owned()));
    }
}
