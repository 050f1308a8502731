//! A boundary in the making, which each step adds to.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::path::{self, closed_above};
use super::plan::Alias;
use super::rules::{Effect, Exposure, PathRules, Rule};
use super::survey::Opener;
use super::{Provenance, Seed};
use crate::error::{IoContext, Result};
use crate::files::look_at;
use crate::notice::Notice;
use crate::protocol::Environment;
use crate::settings::Settings;

pub(super) struct Draft<'a> {
    pub(super) settings: &'a Settings,
    pub(super) provenance: &'a Provenance,
    /// What `HOME` is for commands.
    pub(super) home_inside: PathBuf,
    pub(super) has_mounts: bool,
    pub(super) opener: Opener,
    pub(super) rules: PathRules,
    /// Links that lead to protected paths, each with its text. No mount can hold a link in place.
    pub(super) links: BTreeMap<PathBuf, PathBuf>,
    /// The protected folders whose links have been followed.
    pub(super) followed: BTreeSet<PathBuf>,
    pub(super) seeds: Vec<Seed>,
    /// Seeds that are worth their cost only in a Rust project.
    pub(super) rust_seeds: Vec<Seed>,
    pub(super) notices: Vec<Notice>,
    pub(super) aliases: Vec<Alias>,
    pub(super) variables: Environment,
    pub(super) support_files: Vec<(&'static str, Vec<u8>)>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(settings: &'a Settings, provenance: &'a Provenance, opener: Opener, home_inside: &Path) -> Self {
        let (rules, links, seeds, rust_seeds, notices, aliases, variables, support_files) = Default::default();
        let home_inside = home_inside.to_owned();
        Self {
            settings,
            provenance,
            has_mounts: false,
            opener,
            home_inside,
            rules,
            links,
            followed: BTreeSet::new(),
            seeds,
            rust_seeds,
            notices,
            aliases,
            variables,
            support_files,
        }
    }

    pub(super) fn alias(&mut self, name: &Path, real: &Path) {
        if name != real {
            self.aliases.push(Alias { name: name.into(), real: real.into() });
        }
    }

    pub(super) fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.variables.push((name.into(), value.into()));
    }

    /// Puts a denial on whatever `path` leads to.
    pub(super) fn deny(&mut self, path: &Path, rule: &Rule) -> Result<()> {
        let resolved = path::resolve(path)?;
        if rule.effect == Effect::Protect {
            resolved.links.iter().try_for_each(|link| self.watch_link(link))?;
        }
        if let Some(folder) = closed_above(&resolved.real)
            && self.opener.could_open(&folder.metadata().on("look at", folder)?)
            && self.rules.exposure(folder).shows_host()
        {
            self.rules.add(folder, Rule::closed());
        }
        self.rules.add(resolved.real, rule.clone());
        Ok(())
    }

    /// Protects what `path` leads to, if a command could change that or a link on the way. Says whether it could.
    pub(super) fn protect_if_writable(&mut self, path: &Path, rule: &Rule) -> Result<bool> {
        let resolved = path::resolve(path)?;
        let is_writable =
            resolved.links.iter().chain([&resolved.real]).any(|step| self.rules.exposure(step) == Exposure::Write);
        if is_writable {
            self.deny(path, rule)?;
        }
        Ok(is_writable)
    }

    pub(super) fn protect_if_present(&mut self, path: &Path, rule: &Rule) -> Result<()> {
        if look_at(path)?.is_some() { self.deny(path, rule) } else { Ok(()) }
    }

    pub(super) fn watch_link(&mut self, link: &Path) -> Result<()> {
        if let Some(text) = path::link_text(link)? {
            self.links.insert(link.to_owned(), text);
        }
        Ok(())
    }
}
