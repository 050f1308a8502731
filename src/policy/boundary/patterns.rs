//! The user's patterns, compiled.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cofferdam_base::error::{Error, Result};
use cofferdam_os::names::SYSTEM;
use globset::{Glob, GlobBuilder, GlobSet};

use super::path;
use super::path_tree::PathTree;
use crate::settings::PathRule;

const MAX_PATTERN_BYTES: usize = 4096;
/// This many bytes of patterns become one automaton, which has a limit of its own.
const MAX_SET_BYTES: usize = 8 << 10;

pub(super) struct Pattern {
    /// The deepest folder that holds every match, resolved.
    pub(super) base: PathBuf,
    /// How many levels below `base` a match can be.
    depth: usize,
    glob: Glob,
    rule: PathRule,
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
        if glob.len() > MAX_PATTERN_BYTES {
            return Err(bad(&format_args!("it is longer than {MAX_PATTERN_BYTES} bytes")));
        }
        let glob = &*String::from_utf8_lossy(&SYSTEM.with_slashes(glob.as_ref())).into_owned();
        let names: Vec<_> = glob.split('/').filter(|name| !name.is_empty() && *name != ".").collect();
        let plain = names.iter().take_while(|name| !name.contains(['*', '?', '[', '\\'])).count();
        let (literal, wild) = names.split_at(plain.min(names.len().saturating_sub(1)));
        let start = if glob.starts_with('/') { Path::new("/") } else { &rule.path };
        // The last slash makes a drive's letter its root.
        let base = path::resolve(&start.join(literal.iter().flat_map(|name| [name, "/"]).collect::<String>()))?.real;
        let mut text = wild.join("/").replace('{', "\\{").replace('}', "\\}");
        // `GlobSet` looks a plain ending up by the file's name, and finds no name in a path that ends with dots.
        // An empty alternative keeps it from taking that shortcut.
        if text.ends_with('.') {
            text.push_str("{,}");
        }
        let glob = GlobBuilder::new(&text)
            .backslash_escape(true)
            .literal_separator(true)
            .empty_alternates(true)
            .case_insensitive(SYSTEM.ignores_case())
            .build();
        let depth = if wild.contains(&"**") { usize::MAX } else { wild.len() };
        Ok(Self { base, depth, glob: glob.map_err(|error| bad(error.kind()))?, rule: rule.clone() })
    }
}

/// Patterns grouped by their bases, so that a path is matched against all of them at once.
#[derive(Clone, Debug, Default)]
pub(super) struct Patterns(Arc<PathTree<Vec<PatternSet>>>);

#[derive(Debug)]
struct PatternSet {
    globs: GlobSet,
    /// One for each glob.
    rules: Vec<PathRule>,
    depth: usize,
}

impl Patterns {
    pub(super) fn new(mut patterns: Vec<Pattern>) -> Result<Self> {
        patterns.sort_by(|a, b| a.base.cmp(&b.base));
        let mut sets = PathTree::<Vec<_>>::default();
        let mut bytes = 0;
        let belong_together = |a: &Pattern, b: &Pattern| {
            bytes += b.glob.glob().len();
            let fits = a.base == b.base && bytes <= MAX_SET_BYTES;
            if !fits {
                bytes = 0;
            }
            fits
        };
        for group in patterns.chunk_by(belong_together) {
            let globs = GlobSet::new(group.iter().map(|pattern| &pattern.glob)).map_err(|error| {
                Error::invalid(format_args!("cannot use the patterns ({})", group[0].rule.origin), "shorten them")
                    .because(&error)
            })?;
            let rules = group.iter().map(|pattern| pattern.rule.clone()).collect();
            let depth = group.iter().map(|pattern| pattern.depth).max().unwrap_or(0);
            sets.get_or_add(group[0].base.clone()).push(PatternSet { globs, rules, depth });
        }
        Ok(Self(sets.into()))
    }

    pub(super) fn bases(&self) -> impl Iterator<Item = &Path> {
        self.0.all().map(|(base, _)| base)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bases().next().is_none()
    }

    /// The rule of each pattern, with the pattern's base.
    pub(super) fn rules(&self) -> impl Iterator<Item = (&Path, &PathRule)> {
        self.0.all().flat_map(|(base, sets)| sets.iter().flat_map(|set| &set.rules).map(move |rule| (base, rule)))
    }

    /// The sets at and above `path`, each with `path` relative to the set's base.
    fn above<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = (&'a PatternSet, &'a Path)> {
        self.0.down_to(path).flat_map(move |(base, sets)| {
            let rest = path.strip_prefix(base).unwrap_or(path);
            sets.iter().map(move |set| (set, rest))
        })
    }

    pub(super) fn matching<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a PathRule> {
        self.above(path).flat_map(|(set, rest)| set.globs.matches(rest).into_iter().map(|index| &set.rules[index]))
    }

    /// Whether a match could lie somewhere in `folder`.
    pub(super) fn reach_into(&self, folder: &Path) -> bool {
        self.above(folder).any(|(set, rest)| rest.iter().count() < set.depth)
            || self.0.at_or_below(folder).next().is_some()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::settings::PathEffect;

    fn pattern(base: &str, glob: &str) -> Pattern {
        Pattern::compile(&PathRule::new(PathEffect::Forbid, base.into()), glob).unwrap()
    }

    fn matches(patterns: &Patterns, path: &str) -> bool {
        patterns.matching(Path::new(path)).next().is_some()
    }

    #[test]
    fn patterns_are_anchored_and_their_base_is_never_one() {
        let top = Patterns::new(vec![pattern("/p[1]", "*.pem")]).unwrap();
        assert!(matches(&top, "/p[1]/a.pem") && !matches(&top, "/p[1]/d/a.pem"));
        assert!(!matches(&top, "/p1/a.pem") && !top.reach_into(Path::new("/p[1]/d")));
        let deep = Patterns::new(vec![pattern("/p", "./keys/**/{a}?")]).unwrap();
        assert!(matches(&deep, "/p/keys/{a}1") && matches(&deep, "/p/keys/x/y/{a}1"));
        assert!(deep.reach_into(Path::new("/p")) && !deep.reach_into(Path::new("/p/src")));
    }

    #[test]
    fn many_of_the_longest_patterns_are_taken() {
        let long = |number| pattern("/p", &format!("{}{number}", "*?".repeat(MAX_PATTERN_BYTES / 2 - 1)));
        let all = Patterns::new((0..6).map(long).chain([pattern("/p", "**/a..")]).collect()).unwrap();
        assert!(matches(&all, "/p/x/a..") && !matches(&all, "/p/x/a."));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn together_they_match_what_each_would(
            globs in prop::collection::vec(r"(\*\*/|\*/)?(\*|a)(\.|a|\?){0,2}(/\*\*)?", 1..5),
            rest in r"(a\.?/){0,2}(a|\.a)(\.|a){0,2}",
        ) {
            let (each, path) = (globs.iter().map(|glob| pattern("/p", glob)), Path::new("/p").join(rest));
            let is_match = |it: &Pattern| path.strip_prefix(&it.base).is_ok_and(|rest| it.glob.compile_matcher().is_match(rest));
            let expected = each.clone().filter(is_match).count();
            prop_assert_eq!(Patterns::new(each.collect()).unwrap().matching(&path).count(), expected);
        }
    }
}
