//! The rules for paths, and what they add up to for any one path.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use super::path_tree::PathTree;
use crate::settings::{Origin, PathEffect, PathRule};

/// What a sandbox has at a host path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exposure {
    Hidden,
    /// The session's own folder stands in its place.
    Private(PrivateFolder),
    Read,
    /// The host's content, with writes that stay in the sandbox.
    Cache,
    Write,
}

impl Exposure {
    pub fn shows_host(self) -> bool {
        matches!(self, Self::Read | Self::Cache | Self::Write)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PrivateFolder {
    Home,
    Tmp,
    VarTmp,
    /// Read-only, and empty but for the way to the project.
    Parent,
    /// The folder of this name in the project's package cache.
    Cache(&'static str),
}

/// In the order in which rules of one rank on one path apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Read,
    Cache,
    Write,
    Protect,
    Forbid,
    Replace(PrivateFolder),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// A grant for that very path, or one below it, lifts this.
    Default,
    /// The user's. A denial of this rank beats every grant.
    Chosen,
    /// Nothing lifts this.
    Fixed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub effect: Effect,
    pub rank: Rank,
    /// What the rule is for, in words.
    pub name: Cow<'static, str>,
    pub origin: Origin,
}

impl Rule {
    pub fn default(effect: Effect, name: &'static str) -> Self {
        Self { effect, rank: Rank::Default, name: name.into(), origin: Origin::Default }
    }

    pub fn chosen(rule: &PathRule) -> Self {
        let (effect, what) = match rule.effect {
            PathEffect::AllowRead => (Effect::Read, "allowed for reading"),
            PathEffect::AllowWrite => (Effect::Write, "allowed for writing"),
            PathEffect::Protect => (Effect::Protect, "protected"),
            PathEffect::Forbid => (Effect::Forbid, "forbidden"),
        };
        let how = rule.glob.as_ref().map(|glob| format!(" by the pattern {glob}")).unwrap_or_default();
        let rank = if rule.yields { Rank::Default } else { Rank::Chosen };
        Self { effect, rank, name: format!("it is {what}{how}").into(), origin: rule.origin.clone() }
    }

    /// Forbids a folder that cannot be searched. A command could change its mode, and find nothing in it covered.
    pub(crate) fn unsearchable() -> Self {
        Self::default(Effect::Forbid, "it cannot be searched for secrets: give yourself read and search permission")
            .ranked(Rank::Fixed)
    }

    pub fn ranked(self, rank: Rank) -> Self {
        Self { rank, ..self }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Decision<'a> {
    pub exposure: Exposure,
    /// The rule that decided, and the path that it is on. `None` where no rule reaches.
    pub cause: Option<(&'a Path, &'a Rule)>,
}

/// Rules by resolved path.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PathRules(PathTree<Vec<Rule>>);

impl PathRules {
    pub fn add(&mut self, path: impl Into<PathBuf>, rule: Rule) {
        let rules = self.0.get_or_add(path.into());
        let order = |rule: &Rule| (rule.rank, rule.effect);
        if let Err(index) = rules.binary_search_by_key(&order(&rule), order) {
            rules.insert(index, rule);
        }
    }

    /// Every path that has a rule, parents first.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.all().map(|(path, _)| path)
    }

    /// The project, and the paths that the user has allowed.
    pub fn chosen_grants(&self) -> impl Iterator<Item = &Path> {
        let is_grant = |rule: &Rule| rule.rank == Rank::Chosen && rule.effect < Effect::Protect;
        self.0.all().filter(move |(_, rules)| rules.iter().any(is_grant)).map(|(path, _)| path)
    }

    /// Whether the user has allowed this very path.
    pub(super) fn is_granted_by_name(&self, path: &Path) -> bool {
        self.chosen_grants().any(|granted| granted == path)
    }

    pub(super) fn has_any_in(&self, folder: &Path) -> bool {
        self.0.at_or_below(folder).next().is_some()
    }

    /// Whether commands get to see `path`, or something in it.
    pub fn shows_any_in(&self, path: &Path) -> bool {
        self.exposure(path).shows_host() || self.0.at_or_below(path).any(|(below, _)| self.exposure(below).shows_host())
    }

    /// Whether the user has granted `home`, or something in it other than a project below it.
    pub(super) fn has_chosen_grant_near(&self, home: &Path, workspace: &Path) -> bool {
        self.chosen_grants().any(|path| path.starts_with(home) && (path == home || path != workspace))
    }

    /// Applies the rules from the root down, so that the nearest one has the last word.
    pub fn decide(&self, path: &Path) -> Decision<'_> {
        self.decide_by(path, |_| true)
    }

    /// What `path` would be if nothing were protected.
    pub fn exposure_unprotected(&self, path: &Path) -> Exposure {
        self.decide_by(path, |rule| rule.effect != Effect::Protect).exposure
    }

    /// Whether a settings file or an option forbids `path`, or something in it.
    pub(super) fn has_chosen_denial(&self, path: &Path) -> bool {
        let denies = |rule: &Rule| rule.effect == Effect::Forbid && rule.origin != Origin::Default;
        self.decide(path).cause.is_some_and(|(_, rule)| denies(rule))
            || self.0.at_or_below(path).any(|(_, rules)| rules.iter().any(denies))
    }

    fn decide_by(&self, path: &Path, counts: impl Fn(&Rule) -> bool) -> Decision<'_> {
        let mut decision = Decision { exposure: Exposure::Hidden, cause: None };
        let mut protector = None;
        for (at, rule) in self.0.down_to(path).flat_map(|(at, rules)| rules.iter().map(move |rule| (at, rule))) {
            if !counts(rule) {
                continue;
            }
            let cause = Some((at, rule));
            let exposure = match (rule.effect, decision.exposure) {
                (Effect::Forbid, _) if rule.rank > Rank::Default => {
                    return Decision { exposure: Exposure::Hidden, cause };
                }
                (Effect::Protect, _) if rule.rank > Rank::Default => {
                    protector = cause;
                    continue;
                }
                (Effect::Forbid, _) => Exposure::Hidden,
                (Effect::Replace(place), _) => Exposure::Private(place),
                (Effect::Protect, Exposure::Write) => Exposure::Read,
                (Effect::Write, _) => Exposure::Write,
                (Effect::Cache, current) if current != Exposure::Write => Exposure::Cache,
                (Effect::Read, current) if !current.shows_host() => Exposure::Read,
                // A grant never takes away, and there is nothing to protect where nothing can be written.
                (Effect::Read | Effect::Cache | Effect::Protect, _) => continue,
            };
            decision = Decision { exposure, cause };
        }
        match decision.exposure {
            Exposure::Write | Exposure::Cache | Exposure::Read if protector.is_some() => {
                Decision { exposure: Exposure::Read, cause: protector }
            }
            _ => decision,
        }
    }

    pub fn exposure(&self, path: &Path) -> Exposure {
        self.decide(path).exposure
    }
}

#[cfg(test)]
pub(super) mod tests {
    use Effect::*;
    use Rank::{Chosen, Default};

    use super::*;

    pub(crate) fn rules(list: &[(&str, Effect, Rank)]) -> PathRules {
        let mut rules = PathRules::default();
        list.iter().for_each(|&(path, effect, rank)| rules.add(path, Rule::default(effect, "test").ranked(rank)));
        rules
    }

    fn exposure(list: &[(&str, Effect, Rank)], path: &str) -> Exposure {
        rules(list).exposure(Path::new(path))
    }

    #[test]
    fn a_default_denial_beats_a_grant_from_above_but_not_one_for_itself() {
        let base = [("/p", Write, Chosen), ("/p/.env", Forbid, Default), ("/p/.git/config", Protect, Default)];
        assert_eq!(exposure(&base, "/p/.env"), Exposure::Hidden);
        assert_eq!(exposure(&base, "/p/.envy"), Exposure::Write);
        assert_eq!(exposure(&base, "/p/.git/config"), Exposure::Read);
        assert_eq!(exposure(&[&base[..], &[("/p/.env", Read, Chosen)]].concat(), "/p/.env"), Exposure::Read);
        let lifted = [&base[..], &[("/p/.git/config", Write, Chosen)]].concat();
        assert_eq!(exposure(&lifted, "/p/.git/config"), Exposure::Write);
    }

    #[test]
    fn the_users_denials_beat_every_grant() {
        assert_eq!(exposure(&[("/a", Forbid, Chosen), ("/a/b", Write, Chosen)], "/a/b/c"), Exposure::Hidden);
        assert_eq!(exposure(&[("/a", Protect, Chosen), ("/a/b", Write, Chosen)], "/a/b/c"), Exposure::Read);
    }

    #[test]
    fn a_grant_never_takes_away_and_protecting_never_grants() {
        assert_eq!(exposure(&[("/a", Write, Chosen), ("/a/b", Read, Chosen)], "/a/b"), Exposure::Write);
        assert_eq!(exposure(&[("/a", Protect, Chosen)], "/a"), Exposure::Hidden);
    }
}
