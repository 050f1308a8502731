//! Guessing from a command's complaints which paths the boundary refused it.

use std::path::{Path, PathBuf};

use crate::boundary::{Access, Boundary, Exposure, Tools};
use crate::outcome::{Denial, DenialKind};

/// How much of the end of a command's error output is looked at.
pub(super) const TAIL: usize = 16 << 10;
const MAX_LINES: usize = 20;
const MAX_LINE: usize = 1024;
const MAX_DENIALS: usize = 5;

const READ_ONLY: [&str; 5] = ["read-only file system", "resource busy", "erofs", "ebusy", "operation not permitted"];
const CLOSED: [&str; 3] = ["permission denied", "eacces", "no such device or address"];
const MISSING: [&str; 3] = ["no such file", "enoent", "not found"];
/// `git push -u` prints this and still succeeds.
pub(super) const DESPITE_SUCCESS: &str = "could not write config file";

pub(super) fn denials(errors: &str, cwd: &Path, boundary: &Boundary) -> Vec<Denial> {
    let says = |line: &str, signs: &[&str]| signs.iter().any(|sign| line.to_ascii_lowercase().contains(sign));
    let complaints = errors.lines().rev().filter(|line| line.len() <= MAX_LINE);
    let complaints = complaints.filter(|line| says(line, &READ_ONLY) || says(line, &CLOSED) || says(line, &MISSING));
    let mut denials: Vec<Denial> = Vec::new();
    for line in complaints.take(MAX_LINES) {
        let explains = |path: PathBuf| {
            let found = boundary.explain(&path).ok()?;
            let exposure = boundary.rules.exposure(Path::new(&found.target));
            // An image has files of its own where the host's are out of view.
            let is_the_hosts =
                boundary.tools == Tools::Host || boundary.rules.decide(Path::new(&found.target)).cause.is_some();
            let fits = match found.access {
                Access::ReadOnly => exposure == Exposure::Read && says(line, &READ_ONLY),
                Access::Forbidden => is_the_hosts && (Path::new(&found.target).exists() || says(line, &CLOSED)),
                _ => false,
            };
            let rule = format!("{} ({})", found.rule, found.origin);
            fits.then_some(Denial { kind: DenialKind::Path, target: found.target, rule, remedy: found.remedy? })
        };
        // The last name in a line is the subject; the first is usually the program.
        let denial = names(line).into_iter().rev().flat_map(|name| places(name, cwd, boundary)).find_map(explains);
        if denials.len() < MAX_DENIALS && denial.as_ref().is_some_and(|denial| !denials.contains(denial)) {
            denials.extend(denial);
        }
    }
    denials
}

/// What could be a path in `line`, the likeliest last.
fn names(line: &str) -> Vec<&str> {
    // The apostrophe in BusyBox's "can't open" opens no quote.
    let quotable = line.split_once("n't ").map_or(line, |(_, rest)| rest);
    let quoted: Vec<_> = quotable.split(['\'', '"', '‘', '’', '`']).skip(1).step_by(2).collect();
    let clauses: Vec<_> = line.split(": ").collect();
    let between = clauses.get(usize::from(clauses.len() > 2)..clauses.len() - 1).unwrap_or_default().iter();
    let endings = between.flat_map(|clause| [*clause].into_iter().chain(clause.rsplit(' ').next()));
    let mut names: Vec<_> = endings.filter(|name| !name.contains(['\'', '"', '‘'])).chain(quoted).collect();
    names.retain(|name| !name.is_empty());
    names
}

/// Where `name` may be: the command may have changed folder, so any denied path that ends so counts.
fn places(name: &str, cwd: &Path, boundary: &Boundary) -> Vec<PathBuf> {
    let elsewhere = boundary.rules.paths().filter(|path| path.starts_with(&boundary.workspace) && path.ends_with(name));
    [cwd.join(name)].into_iter().chain(elsewhere.map(Path::to_owned)).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_path_is_found_in_the_usual_wordings() {
        for (line, path) in [
            ("cat: .env: Permission denied", ".env"),
            ("cat: can't open '.env': Permission denied", ".env"),
            ("sh: can't create a/b: Read-only file system", "a/b"),
            ("touch: cannot touch 'a b/c': Read-only file system", "a b/c"),
            ("error: could not write config file .git/config: Device or resource busy", ".git/config"),
            ("PermissionError: [Errno 13] Permission denied: '/p/.env'", "/p/.env"),
            ("/usr/bin/bash: line 1: x/y: Read-only file system", "x/y"),
        ] {
            assert_eq!(super::names(line).last(), Some(&path));
        }
    }
}
