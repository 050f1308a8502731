//! Finds and protects the scripts that a hook or a setting has the host run.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::Read;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::{open_regular, unless_out_of_reach};
use cofferdam_os::portable::{OsStrExt, PermissionsExt};

use super::Draft;
use super::rules::{Effect, Rule};

/// Only the start of a longer script is searched.
const MAX_SCRIPT_BYTES: u64 = 256 << 10;
const MAX_WORD_BYTES: usize = 255;
/// Package managers replace what is in these folders, and would stop halfway at a protected file.
const PACKAGE_FOLDERS: [&str; 4] = ["node_modules", ".venv", "venv", "vendor"];
/// The word after one of these is a script, whether or not it is executable.
const INTERPRETERS: [&str; 15] = [
    ".", "source", "sh", "bash", "zsh", "dash", "node", "bun", "tsx", "python", "python3", "ruby", "perl", "php", "run",
];

/// The start of the file that `path` leads to. `None` if it leads to no file.
pub(super) fn script_text(path: &Path) -> Result<Option<Vec<u8>>> {
    if !path.is_file() {
        return Ok(None);
    }
    let read = || {
        let mut text = Vec::new();
        open_regular(path)?.take(MAX_SCRIPT_BYTES).read_to_end(&mut text)?;
        Ok(text)
    };
    unless_out_of_reach(read()).on("read", path)
}

/// Protects the scripts that the shell text `lines` runs by their paths. A relative one may start at any of `bases`.
pub(super) fn protect_programs(draft: &mut Draft<'_>, lines: &[u8], bases: &[&Path]) -> Result<()> {
    let rule = Rule::default(Effect::Protect, "a hook or a setting has the host run it");
    for (word, is_interpreted) in paths_in(lines) {
        // After a variable or a substitution, what looks absolute is not.
        let relative = word.strip_prefix("/").unwrap_or(&word);
        let mut candidates: Vec<_> = bases.iter().map(|base| base.join(relative)).collect();
        if word.is_absolute() {
            candidates.push(word.clone());
        }
        for file in candidates {
            let Some(found) = file.metadata().ok().filter(|found| found.is_file()) else { continue };
            let is_ours = file.ends_with("cofferdam");
            let is_script = is_interpreted
                || (found.permissions().mode() & 0o111 != 0 && script_text(&file)?.is_some_and(|it| !it.contains(&0)));
            if is_ours || (is_script && !word.iter().any(|name| PACKAGE_FOLDERS.iter().any(|it| name == *it))) {
                draft.protect_if_writable(&file, &rule)?;
            }
        }
    }
    Ok(())
}

/// The words that could be paths, each with whether an interpreter is given it.
fn paths_in(lines: &[u8]) -> BTreeSet<(PathBuf, bool)> {
    let mut found = BTreeSet::new();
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
            if word.len() <= MAX_WORD_BYTES && !word.contains(&0) && (is_interpreted || word.contains(&b'/')) {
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
