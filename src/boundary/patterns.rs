//! Patterns and ignore files, compiled.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::path;
use crate::error::{Error, ErrorKind, Result};
use crate::files::{decode_text, read_limited, unless_absent};
use crate::notice::Notice;
use crate::os::names::SYSTEM;
use crate::settings::{Origin, PathRule};

pub(crate) const IGNORE_FILES: [&str; 3] = [".cofferdamignore", ".geminiignore", ".qwenignore"];
/// Other tools' lists keep these from the model because they are large, not secret. Builds need them.
const PACKAGES: [&str; 12] = [
    "node_modules",
    "bower_components",
    ".yarn",
    ".pnpm-store",
    ".venv",
    "venv",
    "site-packages",
    "__pycache__",
    ".tox",
    "vendor",
    "Pods",
    ".gradle",
];
const BUILD_OUTPUT: [&str; 17] = [
    "target",
    "build",
    "_build",
    "dist",
    "out",
    "bin",
    "obj",
    "coverage",
    ".next",
    ".nuxt",
    ".svelte-kit",
    ".turbo",
    ".cache",
    ".mypy_cache",
    ".pytest_cache",
    ".ruff_cache",
    ".dart_tool",
];
const BUILT_ENDINGS: [&str; 15] = [
    ".lock",
    "-lock.json",
    "-lock.yaml",
    ".lockb",
    "go.sum",
    ".egg-info",
    ".pyc",
    ".o",
    ".a",
    ".so",
    ".class",
    ".jar",
    ".min.js",
    ".map",
    ".tsbuildinfo",
];
const MAX_PATTERN: usize = 4096;
const MAX_IGNORE_FILE: u64 = 1 << 20;
/// Lines with wildcards become one automaton, which takes several hundred times their size.
const MAX_WILDCARD_BYTES: usize = 64 << 10;

#[derive(Clone, Debug)]
pub(super) struct Pattern {
    /// The deepest folder that holds every match, resolved.
    pub(super) base: PathBuf,
    /// How many levels below `base` a match can be.
    pub(super) depth: usize,
    matcher: GlobMatcher,
    pub(super) rule: PathRule,
}

impl Pattern {
    /// `*` and `?` stay within one name, `**` crosses folders, and braces are plain text.
    pub(super) fn compile(rule: &PathRule, glob: &str) -> Result<Self> {
        let bad = |why: &dyn std::fmt::Display| {
            Error::invalid(
                format_args!("the pattern {glob:?} ({}) is not valid: {why}", rule.origin),
                "use *, ?, [a-z] and **",
            )
        };
        if glob.len() > MAX_PATTERN {
            return Err(bad(&format_args!("it is longer than {MAX_PATTERN} bytes")));
        }
        let glob = &*String::from_utf8_lossy(&SYSTEM.with_slashes(glob.as_ref())).into_owned();
        let names: Vec<_> = glob.split('/').filter(|name| !name.is_empty() && *name != ".").collect();
        let plain = names.iter().take_while(|name| !name.contains(['*', '?', '[', '\\'])).count();
        let (literal, wild) = names.split_at(plain.min(names.len().saturating_sub(1)));
        let start = if glob.starts_with('/') { Path::new("/") } else { &rule.path };
        // The last slash makes a drive's letter its root.
        let base = path::resolve(&start.join(literal.iter().flat_map(|name| [name, "/"]).collect::<String>()))?.real;
        let text = wild.join("/").replace('{', "\\{").replace('}', "\\}");
        let matcher = GlobBuilder::new(&text)
            .backslash_escape(true)
            .literal_separator(true)
            .case_insensitive(SYSTEM.ignores_case())
            .build();
        let matcher = matcher.map_err(|error| bad(error.kind()))?.compile_matcher();
        let depth = if wild.contains(&"**") { usize::MAX } else { wild.len() };
        Ok(Self { base, depth, matcher, rule: rule.clone() })
    }

    pub(super) fn matches(&self, path: &Path) -> bool {
        path.strip_prefix(&self.base).is_ok_and(|rest| self.matcher.is_match(rest))
    }

    /// Whether a match could lie somewhere in `folder`.
    pub(super) fn reaches_into(&self, folder: &Path) -> bool {
        folder.strip_prefix(&self.base).map_or(self.base.starts_with(folder), |rest| rest.iter().count() < self.depth)
    }
}

/// A file in `.gitignore` syntax whose matches are forbidden.
#[derive(Clone, Debug)]
pub(super) struct IgnoreFile {
    pub(super) origin: Origin,
    pub(super) matcher: Gitignore,
}

impl IgnoreFile {
    /// The names that lead from this list's folder to `path`, if it is another tool's list.
    fn foreign_steps<'a>(&self, path: &'a Path) -> impl Iterator<Item = &'a std::ffi::OsStr> {
        let is_foreign =
            matches!(&self.origin, Origin::File(file) if IGNORE_FILES[1..].iter().any(|it| file.ends_with(it)));
        path.strip_prefix(self.matcher.path()).ok().filter(|_| is_foreign).into_iter().flatten()
    }

    pub(super) fn spares_all_in(&self, folder: &Path) -> bool {
        self.foreign_steps(folder).any(|step| PACKAGES.iter().any(|name| step == *name))
    }

    /// Whether `path` is an installed package or build output that this list does not forbid, though it matches.
    pub(super) fn spares(&self, path: &Path, is_folder: bool) -> bool {
        let is_output = |step: &std::ffi::OsStr| BUILD_OUTPUT.iter().any(|name| step == *name);
        let Some(last) = self.foreign_steps(path).last() else { return false };
        // `dist/**` is about the folder, but `*.pem` is about secrets wherever they are.
        let is_for_folder = || {
            let line = self
                .matcher
                .matched(path, is_folder)
                .inner()
                .map(|glob| glob.original().to_owned())
                .unwrap_or_default();
            line.strip_suffix("/**")
                .or(line.strip_suffix("/*"))
                .is_some_and(|start| Path::new(start).file_name().is_some_and(is_output))
        };
        self.spares_all_in(path)
            || (is_folder && is_output(last))
            || BUILT_ENDINGS.iter().any(|ending| last.as_encoded_bytes().ends_with(ending.as_bytes()))
            || is_for_folder()
    }

    /// None if there is no such file, or it has no pattern.
    pub(super) fn read(folder: &Path, name: &str, notices: &mut Vec<Notice>) -> Result<Option<Self>> {
        Self::read_for(folder, folder.join(name), "", notices)
    }

    /// The characters in `plain` have no special meaning.
    fn read_for(folder: &Path, file: PathBuf, plain: &str, notices: &mut Vec<Notice>) -> Result<Option<Self>> {
        let broken = |why: &(dyn std::error::Error + 'static)| {
            Error::new(ErrorKind::Settings, file.display()).because(why).with_remedy("fix or remove that file")
        };
        let Some(bytes) = unless_absent(read_limited(&file, MAX_IGNORE_FILE)).map_err(|error| broken(&error))? else {
            return Ok(None);
        };
        // To git it is bytes. One that is not UTF-8 is matched by the wildcard for any byte.
        let text = decode_text(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).replace('\u{fffd}', "?"));
        let patterns = || text.lines().enumerate().filter(|(_, line)| !line.starts_with('#'));
        let wild = patterns().map(|(_, line)| line).filter(|line| line.contains(['*', '?', '[', '{', '\\']));
        if wild.map(str::len).sum::<usize>() > MAX_WILDCARD_BYTES {
            let error =
                Error::invalid("its lines with wildcards are over the limit of 64 KiB", "list their folders instead");
            return Err(error.at(file.display()));
        }
        let (mut builder, mut first_odd) = (GitignoreBuilder::new(folder), None);
        builder.case_insensitive(SYSTEM.ignores_case()).map_err(|error| broken(&error))?;
        for (index, line) in patterns() {
            // Git has no braces, so a lone one is plain text. What is still no pattern is taken for a name.
            if builder.add_line(None, &escape(line, plain)).is_err()
                && builder.add_line(None, &escape(line, "{}")).is_err()
            {
                builder.add_line(None, &escape(line, "{}[]\\")).map_err(|error| broken(&error))?;
                first_odd = first_odd.or(Some(index + 1));
            }
        }
        if let Some(line) = first_odd {
            notices
                .push(Notice::warning(format_args!("{}:{line} is no pattern, and was read as a name", file.display())));
        }
        let matcher = builder.build().map_err(|error| broken(&error))?;
        Ok((!matcher.is_empty()).then_some(Self { origin: Origin::File(file), matcher }))
    }
}

/// One of git's own lists, whose patterns start at `folder`.
pub(crate) fn read_ignore_list(folder: &Path, file: &Path) -> Result<Option<Gitignore>> {
    Ok(IgnoreFile::read_for(folder, file.to_owned(), "{}", &mut Vec::new())?.map(|list| list.matcher))
}

fn escape(line: &str, special: &str) -> String {
    line.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::PathEffect;

    fn pattern(base: &str, glob: &str) -> Pattern {
        let rule = PathRule::new(PathEffect::Forbid, base.into());
        Pattern::compile(&rule, glob).unwrap()
    }

    #[test]
    fn patterns_are_anchored_and_their_base_is_never_one() {
        let top = pattern("/p[1]", "*.pem");
        assert!(top.matches(Path::new("/p[1]/a.pem")) && !top.matches(Path::new("/p[1]/d/a.pem")));
        assert!(!top.matches(Path::new("/p1/a.pem")) && !top.reaches_into(Path::new("/p[1]/d")));
        let deep = pattern("/p", "./keys/**/{a}?");
        assert!(deep.matches(Path::new("/p/keys/{a}1")) && deep.matches(Path::new("/p/keys/x/y/{a}1")));
        assert!(deep.reaches_into(Path::new("/p")) && !deep.reaches_into(Path::new("/p/src")));
    }
}
