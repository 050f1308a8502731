//! A boundary in the making, which each step adds to.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::look_at;
use cofferdam_base::notice::Notice;
use cofferdam_os::names::RealPath;
use cofferdam_protocol::Environment;

use super::cached::Caches;
use super::linux_names::LinuxNames;
use super::path::{self, closed_above};
use super::plan::{Alias, Copies};
use super::rules::{Effect, Exposure, PathRules, Rule};
use super::survey::Opener;
use super::{Provenance, Seed};
use crate::settings::Settings;

pub(super) struct Draft<'a> {
    pub(super) settings: &'a Settings,
    pub(super) provenance: &'a Provenance,
    /// What `HOME` is for commands.
    pub(super) home_inside: PathBuf,
    pub(super) names: LinuxNames,
    /// Whether commands are programs for Windows.
    pub(super) is_windows: bool,
    pub(super) has_mounts: bool,
    pub(super) has_overlays: bool,
    pub(super) is_copy: bool,
    pub(super) has_rootless_engine: bool,
    pub(super) opener: Opener,
    pub(super) rules: PathRules,
    /// Links that lead to protected paths, each with its text. No mount can hold a link in place.
    pub(super) links: BTreeMap<PathBuf, PathBuf>,
    /// The protected folders whose links have been followed.
    pub(super) followed: BTreeSet<PathBuf>,
    pub(super) seeds: Vec<Seed>,
    pub(super) caches: Caches,
    pub(super) copies: Copies,
    pub(super) shown_in_support: Vec<(PathBuf, PathBuf)>,
    /// The protected files that the next boundary is drawn from.
    pub(super) deciding: BTreeSet<PathBuf>,
    pub(super) notices: Vec<Notice>,
    pub(super) aliases: Vec<Alias>,
    pub(super) variables: Environment,
    pub(super) support_files: Vec<(&'static str, Vec<u8>)>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(settings: &'a Settings, provenance: &'a Provenance, opener: Opener, home_inside: &Path) -> Self {
        let (caches, copies, shown_in_support, deciding) = Default::default();
        let (rules, links, seeds, notices, aliases, variables, support_files) = Default::default();
        let home_inside = home_inside.to_owned();
        Self {
            settings,
            provenance,
            names: LinuxNames::default(),
            is_windows: false,
            has_mounts: false,
            has_overlays: false,
            is_copy: false,
            has_rootless_engine: false,
            opener,
            home_inside,
            rules,
            links,
            followed: BTreeSet::new(),
            seeds,
            caches,
            copies,
            shown_in_support,
            deciding,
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

    /// As a file of settings in the sandbox has to name it.
    pub(super) fn bytes_inside(&self, path: &Path) -> Vec<u8> {
        self.names.inside(path).into_os_string().into_encoded_bytes()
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

    /// Notes that not even git may change what `path` leads to.
    pub(super) fn note_deciding(&mut self, path: &Path) -> Result<()> {
        self.deciding.insert(path::resolve(path)?.real);
        Ok(())
    }

    /// Has commands read `content` at the real path `file`, in place of what the host has there.
    pub(super) fn replace_content(&mut self, file: &Path, content: Vec<u8>, why: &'static str) {
        self.rules.add(file, Rule::default(Effect::Forbid, why));
        self.copies.insert(file.to_owned(), content);
    }

    /// Makes one of the user's own paths readable, unless that would show too much, or a command could have
    /// chosen where it leads. Returns its real path if it is in view now.
    pub(super) fn show(&mut self, path: &Path, why: &'static str) -> Option<PathBuf> {
        let path = self.showable(path)?;
        if !self.rules.exposure(&path.real).shows_host() {
            self.rules.add(&path.real, Rule::default(Effect::Read, why));
        }
        self.alias(&path.name, &path.real);
        Some(path.real)
    }

    /// None in any doubt, which leaves the path out of view.
    pub(super) fn showable(&self, path: &Path) -> Option<path::Resolved> {
        let path = path.exists().then(|| path::resolve(path).ok()).flatten()?;
        let (top, home) = (&self.settings.top, self.settings.host.home().and_then(|home| home.real().ok()));
        let is_too_wide = home.is_some_and(|home| home.starts_with(&path.real))
            || top.starts_with(&path.real)
            || path.real == Path::new("/tmp");
        if is_too_wide || path.links.iter().chain([&path.real]).any(|step| step.starts_with(top)) {
            return None;
        }
        // A command could have made such a link, to choose for itself what the next sandbox shows.
        let places = self.settings.host.writable_places();
        let is_suspect = |link: &PathBuf| {
            places.hold(link).unwrap_or(true) && places.could_have_changed(link).map_or(true, |place| place.is_some())
        };
        (!path.links.iter().any(is_suspect)).then_some(path)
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
