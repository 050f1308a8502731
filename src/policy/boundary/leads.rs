//! Following a protected path to what it leads to: the targets of its links, and the scripts that it runs.

use std::ffi::OsStr;
use std::io::Read;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::files::{list, look_at, open_regular, unless_out_of_reach};
use cofferdam_os::portable::{OsStrExt, PermissionsExt};

use super::rules::{Effect, Rule};
use super::{Draft, path};

const MAX_ENTRIES: usize = 100_000;
/// Only the start of a longer script is searched.
const MAX_SCRIPT: u64 = 256 << 10;
const MAX_WORD: usize = 255;
/// In agents' folders, these hold whole checkouts and installed packages.
const NOT_SETTINGS: [&str; 2] = ["node_modules", "worktrees"];
/// Package managers replace what is in these, and would stop halfway.
const INSTALLED: [&str; 4] = ["node_modules", ".venv", "venv", "vendor"];
/// The word after one of these is a script, whether or not it is executable.
const INTERPRETERS: [&str; 15] = [
    ".", "source", "sh", "bash", "zsh", "dash", "node", "bun", "tsx", "python", "python3", "ruby", "perl", "php", "run",
];

/// Protects whatever the links in `folder` lead to.
pub(super) fn protect_link_targets(draft: &mut Draft<'_>, folder: &Path, rule: &Rule) -> Result<()> {
    let (mut pending, mut entries) = (vec![path::resolve(folder)?.real], 0);
    while let Some(folder) = pending.pop() {
        if !draft.followed.insert(folder.clone()) || !look_at(&folder.join("."))?.is_some_and(|found| found.is_dir()) {
            continue;
        }
        for (entry, kind) in list(&folder)? {
            entries += 1;
            if kind.is_symlink() {
                // A loop leads nowhere.
                let Ok(target) = path::resolve(&entry) else { continue };
                if !draft.settings.workspace.starts_with(&target.real) && draft.protect_if_writable(&entry, rule)? {
                    pending.push(target.real);
                }
            } else if kind.is_dir() && !NOT_SETTINGS.iter().any(|name| entry.ends_with(name)) {
                pending.push(entry);
            }
        }
        if entries > MAX_ENTRIES {
            let message = format!("the search for links in {} passed {MAX_ENTRIES} files", folder.display());
            return Err(Error::invalid(message, "move what is no setting out of that folder"));
        }
    }
    Ok(())
}

/// The start of the file that `path` leads to. None if it leads to none.
pub(super) fn script_text(path: &Path) -> Result<Option<Vec<u8>>> {
    if !path.is_file() {
        return Ok(None);
    }
    let read = || {
        let mut text = Vec::new();
        open_regular(path)?.take(MAX_SCRIPT).read_to_end(&mut text).map(|_| text)
    };
    unless_out_of_reach(read()).on("read", path)
}

/// Protects the scripts that the shell text `lines` runs by their paths. A relative one may start at any of `bases`.
pub(super) fn protect_programs(draft: &mut Draft<'_>, lines: &[u8], bases: &[&Path]) -> Result<()> {
    let rule = Rule::default(Effect::Protect, "a hook or a setting has the host run it");
    for (word, is_interpreted) in paths_in(lines) {
        // After a variable or a substitution, what looks absolute is not.
        let relative = word.strip_prefix("/").unwrap_or(&word);
        for file in bases.iter().map(|base| base.join(relative)).chain(word.is_absolute().then(|| word.clone())) {
            let Some(found) = file.metadata().ok().filter(|found| found.is_file()) else { continue };
            let is_ours = file.ends_with("cofferdam");
            let is_script = is_interpreted
                || (found.permissions().mode() & 0o111 != 0 && script_text(&file)?.is_some_and(|it| !it.contains(&0)));
            if is_ours || (is_script && !word.iter().any(|name| INSTALLED.iter().any(|it| name == *it))) {
                draft.protect_if_writable(&file, &rule)?;
            }
        }
    }
    Ok(())
}

/// The words that could be paths, each with whether an interpreter is given it.
fn paths_in(lines: &[u8]) -> std::collections::BTreeSet<(PathBuf, bool)> {
    let mut found = std::collections::BTreeSet::new();
    for line in lines.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii_start().starts_with(b"#")) {
        let mut is_interpreted = false;
        for word in line.split(|byte| byte.is_ascii_whitespace() || b"\"'`;&|()<>=!".contains(byte)) {
            let is_substitution = word.starts_with(b"$") || word == b"dirname";
            let word = if word.starts_with(b"$") {
                &word[word.iter().position(|&it| it == b'/').unwrap_or(word.len())..]
            } else {
                word
            };
            if word.is_empty() || word.starts_with(b"-") || (is_substitution && !word.starts_with(b"/")) {
                continue;
            }
            if word.len() <= MAX_WORD && !word.contains(&0) && (is_interpreted || word.contains(&b'/')) {
                found.insert((OsStr::from_bytes(word).into(), is_interpreted));
            }
            let name = word.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
            is_interpreted = INTERPRETERS.iter().any(|known| name == known.as_bytes());
        }
    }
    found
}

#[cfg(test)]
mod tests {
    #[test]
    fn scripts_are_told_from_their_arguments() {
        let lines =
            b"# ./not\n. \"$(dirname -- \"$0\")/common.sh\"\n\"$TOP\"/bin/check src/a.py && python3 -u lint.py x.py\n";
        let found: Vec<_> =
            super::paths_in(lines).into_iter().map(|(path, is)| (path.display().to_string(), is)).collect();
        let expected = [("/bin/check", false), ("/common.sh", true), ("lint.py", true), ("src/a.py", false)];
        assert_eq!(found, expected.map(|(path, is)| (path.to_owned(), is)));
    }
}
