//! Guessing from a command's error output what the boundary refused it.

use std::path::{Path, PathBuf};

use cofferdam_base::remedy::{Key, Remedy};
use cofferdam_policy::boundary::{Access, Boundary, Copied, Exposure, Tools};
use cofferdam_policy::settings::{HostName, Network};
use ignore::gitignore::Gitignore;

use crate::outcome::{Denial, DenialKind};

/// How much of the end of a command's error output is looked at.
pub(super) const TAIL: usize = 16 << 10;
const MAX_LINES: usize = 20;
const MAX_LINE: usize = 1024;
const MAX_DENIALS: usize = 5;

const READ_ONLY: [&str; 5] = ["read-only file system", "resource busy", "erofs", "ebusy", "operation not permitted"];
const CLOSED: [&str; 3] = ["permission denied", "eacces", "no such device or address"];
const MISSING: [&str; 3] = ["no such file", "enoent", "not found"];
const OFFLINE: [&str; 6] = [
    "could not resolve host",
    "failure in name resolution",
    "failed to lookup address",
    "network is unreachable",
    "eai_again",
    "bad address '",
];
/// `git push -u` prints this and still succeeds.
pub(super) const DESPITE_SUCCESS: &str = "could not write config file";

pub(super) fn guess(errors: &str, cwd: &Path, boundary: &Boundary) -> Vec<Denial> {
    // Rust programs put the path and the cause on lines of their own.
    let errors = errors.replace("\n\nCaused by:\n  ", ": ");
    let lines = || errors.lines().rev().filter(|line| line.len() <= MAX_LINE);
    let complaints = lines()
        .filter(|line| contains_any(line, &READ_ONLY) || contains_any(line, &CLOSED) || contains_any(line, &MISSING));
    let of_paths = complaints.take(MAX_LINES).filter_map(|line| {
        // The last name in a line is the subject; the first is usually the program.
        let mut paths =
            path_candidates(line).into_iter().rev().flat_map(|name| possible_locations(name, cwd, boundary));
        paths.find_map(|path| path_denial(&path, line, boundary))
    });
    // The relay reports its own refusals.
    let is_offline = boundary.network == Network::None && boundary.relay.is_none();
    let offline_line = if is_offline { lines().find(|line| contains_any(line, &OFFLINE)) } else { None };
    let of_network = offline_line.map(|line| network_denial(line, boundary));
    let mut denials: Vec<Denial> = Vec::new();
    for denial in of_network.into_iter().chain(of_paths) {
        if denials.len() < MAX_DENIALS && !denials.contains(&denial) {
            denials.push(denial);
        }
    }
    denials
}

fn contains_any(line: &str, signs: &[&str]) -> bool {
    let line = line.to_ascii_lowercase();
    signs.iter().any(|sign| line.contains(sign))
}

fn network_denial(line: &str, boundary: &Boundary) -> Denial {
    let named = line.split_once("resolve host: ").and_then(|(_, rest)| HostName::parse(rest.split([' ', ')']).next()?));
    let target = named.as_ref().map_or("the network".to_owned(), ToString::to_string);
    let name = named.as_ref().map_or("NAME".to_owned(), ToString::to_string);
    let remedy = if boundary.is_for_agent {
        Remedy::words(format_args!("ask the user to run `cofferdam allow {name}`"))
    } else {
        Remedy::set(Key::AllowDomain, name).or(Remedy::set(Key::Network, "open"))
    };
    Denial { kind: DenialKind::Network, target, rule: "the network is off".to_owned(), remedy }
}

/// The boundary's refusal of `path`, if that is what `line` complains of.
fn path_denial(path: &Path, line: &str, boundary: &Boundary) -> Option<Denial> {
    let found = boundary.explain(path).ok()?;
    let real = PathBuf::from(&found.target);
    // An image has files of its own where the host's are out of view.
    let is_the_hosts = boundary.abilities.tools == Tools::Host || boundary.rules.decide(&real).cause.is_some();
    let is_left_out = |real: &Path| {
        let is_fetched = |copied: &Copied| copied.fetched.iter().any(|path| real.starts_with(path));
        boundary.copied.as_ref().is_some_and(|copied| !is_fetched(copied)) && is_ignored(real, &boundary.top)
    };
    let remedy = match found.access {
        Access::ReadOnly if boundary.rules.exposure(&real) == Exposure::Read && contains_any(line, &READ_ONLY) => {
            found.remedy?
        }
        Access::Forbidden if is_the_hosts && (real.exists() || contains_any(line, &CLOSED)) => found.remedy?,
        Access::Forbidden if is_the_hosts && contains_any(line, &READ_ONLY) => {
            let folder = real.ancestors().find(|folder| folder.exists()).filter(|folder| folder.parent().is_some())?;
            match real.ancestors().find(|step| step.parent() == Some(folder)) {
                // A folder above the project holds the user's other projects.
                Some(new) if boundary.top.starts_with(folder) => Remedy::words("make it outside the sandbox, and use ")
                    .then(Remedy::set(Key::AllowWrite, new.display())),
                Some(_) | None => Remedy::set(Key::AllowWrite, folder.display()),
            }
        }
        Access::ReadWrite | Access::ReadOnly if contains_any(line, &MISSING) && is_left_out(&real) => {
            let rule = "git ignores it, so it is not in the sandbox's copy of the project".to_owned();
            let remedy = boundary.grant(Key::Fetch, &real);
            return Some(Denial { kind: DenialKind::Path, target: found.target, rule, remedy });
        }
        // A folder cannot be removed or renamed while something in it is protected or covered.
        Access::ReadWrite if contains_any(line, &["resource busy", "ebusy"]) => {
            let inside = boundary.rules.paths().filter(|inner| inner.starts_with(&real) && inner.exists());
            let held = inside.filter_map(|inner| boundary.explain(inner).ok()).find(|it| it.remedy.is_some())?;
            let rule = format!("it holds {}, and {} ({})", held.target, held.rule, held.origin);
            let remedy = Remedy::words("remove or rename it outside the sandbox");
            return Some(Denial { kind: DenialKind::Path, target: found.target, rule, remedy });
        }
        _ => return None,
    };
    // Git would run what an installer of hooks writes there, so the user should see it do so.
    let is_hook =
        real.iter().any(|name| name == ".husky") || real.ancestors().any(|folder| folder.ends_with(".git/hooks"));
    let remedy = if is_hook && found.access == Access::ReadOnly {
        Remedy::words("install hooks outside the sandbox, or use ").then(remedy)
    } else {
        remedy
    };
    let rule = format!("{} ({})", found.rule, found.origin);
    Some(Denial { kind: DenialKind::Path, target: found.target, rule, remedy })
}

/// Whether the host has `path`, and a `.gitignore` on the way to it lists it.
fn is_ignored(path: &Path, top: &Path) -> bool {
    let lists_it = |folder: &Path| {
        let (list, _) = Gitignore::new(folder.join(".gitignore"));
        list.matched_path_or_any_parents(path, path.is_dir()).is_ignore()
    };
    path.exists() && path.ancestors().skip(1).take_while(|folder| folder.starts_with(top)).any(lists_it)
}

/// What could be a path in `line`, the likeliest last.
fn path_candidates(line: &str) -> Vec<&str> {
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
fn possible_locations(name: &str, cwd: &Path, boundary: &Boundary) -> Vec<PathBuf> {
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
            assert_eq!(super::path_candidates(line).last(), Some(&path));
        }
    }
}
