//! Drawing up a boundary, one step after another.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, Result};
use cofferdam_base::notice::Notice;
use cofferdam_os::names::SYSTEM;
use cofferdam_os::stamp::Stamps;

use super::credentials;
use super::focus::{CachedSurvey, Focus};
use super::model::Credentials;
use super::rules::{Effect, PrivateFolder, Rule};
use super::survey::{self, Opener};
use super::toolchains::{self, Offer};
use super::{
    Abilities, Boundary, Draft, FileDenial, Identity, Matchers, Provenance, RootPowers, Tools, agents, controls,
    copied, denials, git, grants, path, system,
};
use super::{LinuxNames, windows};
use crate::settings::{EnvFiles, ExecutionPolicy, Network, Settings, seatbelt};

/// What the boundary must know of its session.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub abilities: &'a Abilities,
    pub provenance: &'a Provenance,
    /// The host folders behind the private home and `/tmp`.
    pub home: &'a Path,
    pub tmp: &'a Path,
    /// The project's package cache, and whether it outlasts the session.
    pub cache: (&'a Path, bool),
    pub focus: Option<&'a Focus>,
}

impl<'a> Surroundings<'a> {
    /// For a boundary that no sandbox will be started from.
    pub fn preview(abilities: &'a Abilities, provenance: &'a Provenance) -> Self {
        let nowhere = Path::new("/");
        Self { abilities, provenance, home: nowhere, tmp: nowhere, cache: (nowhere, true), focus: None }
    }
}

/// What was seen of the project while its boundary was drawn, and what no mount can hold in place.
#[derive(Debug, Default)]
pub struct Found {
    /// Links that lead to protected paths, each with its text.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// The git folders and `.git` files that it protects.
    pub git_protected: BTreeSet<PathBuf>,
    /// Those that commands made, and that hold nothing to protect. They are only watched, so commands can remove them.
    pub git_watched: BTreeSet<PathBuf>,
    /// The protected files that the next boundary is drawn from.
    pub deciding: BTreeSet<PathBuf>,
    /// The `.env` files of which commands get a masked copy.
    pub masked: Vec<PathBuf>,
    /// The checkouts that the search for git folders began at.
    pub checkouts: Vec<PathBuf>,
    pub gitlinks: git::Gitlinks,
    /// What all that was read from.
    pub stamps: Stamps,
    pub matchers: Matchers,
    /// What they have matched, under the names that the walk found.
    pub matched: Vec<PathBuf>,
    pub readable_env_files: Vec<PathBuf>,
    pub cached_survey: CachedSurvey,
}

impl Boundary {
    /// `policy` is the whole policy: the session's, with a command's own on top.
    pub fn new(settings: &Settings, policy: &ExecutionPolicy, around: Surroundings<'_>) -> Result<(Self, Found)> {
        policy.check()?;
        let abilities = around.abilities;
        abilities.check(&settings.values, policy)?;
        if abilities.denies == FileDenial::AccessLists {
            windows::check(settings, policy)?;
        }
        let by_name = abilities.denies == FileDenial::ByName;
        let is_in_place = by_name || abilities.denies == FileDenial::AccessLists;
        let identity = Identity::choose(settings, abilities);
        let home = path::resolve(&settings.host.home().unwrap_or_else(|| "/home/sandbox".into()))?;
        let workspace = path::resolve(&settings.workspace_name)?;
        let opener = if identity.administrator || identity.uid != settings.host.uid {
            Opener::Another
        } else {
            Opener::Caller(settings.host.uid)
        };
        let mut draft =
            Draft::new(settings, around.provenance, opener, if is_in_place { around.home } else { &home.real });

        draft.has_mounts = abilities.denies == FileDenial::Mounts;
        draft.is_windows = abilities.runs_windows_programs();
        if SYSTEM.is_windows() && abilities.is_container {
            draft.names = LinuxNames::new(&settings.top, &home.real, &path::resolve(Path::new("/tmp"))?.real);
        }
        draft.is_copy = abilities.copies_project;
        draft.has_overlays = abilities.overlays;
        draft.has_rootless_engine = abilities.is_container && abilities.root != RootPowers::Real;
        if let Some(given) = policy.env_files.as_ref().filter(|given| is_in_place && given.value == EnvFiles::Masked) {
            return Err(Error::unenforceable(
                format_args!("the provider {} cannot mask .env files ({})", abilities.name, given.origin),
                "use --provider docker, or --allow-read .env",
            ));
        }
        let (mut git_helper, mut credentials) = (None, Credentials::default());
        draft.set("SANDBOX", abilities.name.to_string());
        let found = if !abilities.confines() {
            Found::default()
        } else {
            draft.make_private(&home, &identity)?;
            if by_name {
                draft.set("TMPDIR", around.tmp);
            } else if draft.is_windows {
                windows::move_profile(&mut draft, around.tmp);
            } else if abilities.is_container && !draft.names.are_used() {
                draft.alias(Path::new("/workspace"), &workspace.real);
            }
            let has_host_tools = abilities.tools == Tools::Host;
            if has_host_tools {
                if !draft.is_windows {
                    system::grant(&mut draft)?;
                    system::cover_secrets(&mut draft, &identity, abilities.root, around.focus)?;
                }
                toolchains::grant(&mut draft, &home.real);
            } else if let Some(zone) = system::time_zone().filter(|_| settings.host.variable("TZ").is_none()) {
                draft.set("TZ", zone);
            }
            grants::add(&mut draft, &workspace, policy)?;
            let has_own_runtime = settings.values.run_flags.as_ref().is_some_and(|given| given.value.runtime.is_some());
            if has_own_runtime && settings.top != settings.workspace {
                // To gVisor each mount is a disk of its own, at which git would stop looking for the top.
                draft.set("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1");
            }
            if settings.is_for_agent {
                agents::grant(&mut draft)?;
            }
            let global = git::Global::read(&settings.host, git::folder_of(&settings.top)?.as_deref())?;
            let (mut found, signs) = draft.deny_all(policy, &home.real, &global, around.focus)?;

            let keeps_downloads = around.cache.1 && policy.effective_network() != Network::None;
            let owner = if settings.host.uid == 0 { identity.uid } else { settings.host.uid };
            let overlays_for = (abilities.overlays && !keeps_downloads).then_some(owner);
            // It is made of links, which most users of Windows may not make.
            if !SYSTEM.is_windows() {
                let offer = Offer { folder: around.cache.0, has_host_tools, overlays_for, signs: &signs };
                toolchains::add_caches(&mut draft, offer);
            }
            toolchains::carry_settings(&mut draft, has_host_tools);
            toolchains::show_authorities(&mut draft, has_host_tools);
            if has_host_tools && draft.has_mounts && settings.host.uid != 0 && abilities.root != RootPowers::Real {
                system::own_ssh_settings(&mut draft)?;
            }
            credentials = credentials::set_up(&mut draft, policy, &global)?;
            if draft.names.are_used() {
                // Every file from Windows is executable, which git must not take for a change.
                credentials.git_settings.push(("core.fileMode".into(), "false".into()));
            }
            git_helper = git::set_up(&mut draft, &global, &found.checkouts, (has_host_tools, credentials.signs))?;
            found.deciding = std::mem::take(&mut draft.deciding);
            found
        };

        let copied = abilities.copies_project.then(|| copied::choose(&draft, policy, &abilities.tools)).transpose()?;
        let (network, relay) = super::network::choose(settings, policy, abilities)?;
        draft.notices.extend(relay.as_ref().and_then(|relay| super::network::unusable_proxy(settings, relay)));
        if network == Network::Host && abilities.confines() {
            draft.notices.push(Notice::warning(
                "the sandbox shares the host's network: commands reach every service on its loopback",
            ));
            if abilities.root == RootPowers::IsTheCaller {
                draft.notices.push(Notice::info(
                    "to rootless Docker the host may be a network of its own; to reach a service on this machine's \
                     loopback, use --network open with --allow-host-port",
                ));
            }
        }
        if identity.administrator && abilities.root == RootPowers::Real && copied.is_none() {
            draft
                .notices
                .push(Notice::warning("commands run as root: the files that they make in the project will be root's"));
        }
        tracing::debug!(rules = draft.rules.paths().count(), %network, uid = identity.uid, "drew the boundary");
        for path in draft.rules.paths() {
            tracing::trace!(path = %path.display(), exposure = ?draft.rules.exposure(path), "boundary");
        }
        let Draft {
            rules,
            seeds,
            notices,
            names,
            aliases,
            variables,
            support_files,
            caches,
            copies,
            shown_in_support,
            ..
        } = draft;
        let boundary = Self {
            abilities: abilities.clone(),
            identity,
            workspace_name: if copied.is_some() { workspace.real.clone() } else { workspace.name },
            workspace: workspace.real,
            copied,
            names,
            top: settings.top.clone(),
            is_for_agent: settings.is_for_agent,
            home: home.real,
            network,
            relay,
            connections: policy.all_connections(),
            credentials,
            limits: settings.values.limits.clone(),
            run_flags: settings.values.run_flags.as_ref().map(|given| given.value.clone()).unwrap_or_default(),
            seatbelt: if by_name { seatbelt::read(&settings.host, &settings.workspace, settings.trust)? } else { None },
            rules,
            matchers: found.matchers.clone().into(),
            seeds,
            caches,
            git_helper,
            copies,
            shown_in_support,
            notices,
            aliases,
            variables,
            support_files,
        };
        Ok((boundary, found))
    }
}

impl Draft<'_> {
    fn make_private(&mut self, home: &path::Resolved, identity: &Identity) -> Result<()> {
        let tmp = path::resolve(Path::new("/tmp"))?;
        self.rules.add(
            &tmp.real,
            Rule::default(Effect::Replace(PrivateFolder::Tmp), "it is replaced by the session's own /tmp"),
        );
        if home.real != tmp.real {
            self.rules.add(
                &home.real,
                Rule::default(Effect::Replace(PrivateFolder::Home), "it is replaced by the session's own home"),
            );
        }
        if !SYSTEM.is_windows() {
            self.alias(&home.name, &home.real);
            self.alias(&tmp.name, &tmp.real);
        }
        self.set("HOME", self.home_inside.clone());
        self.set("USER", &identity.name);
        self.set("LOGNAME", &identity.name);
        Ok(())
    }

    /// Also returns the files that show which toolchains the project uses.
    fn deny_all(
        &mut self,
        policy: &ExecutionPolicy,
        home: &Path,
        global: &git::Global,
        focus: Option<&Focus>,
    ) -> Result<(Found, BTreeSet<&'static str>)> {
        let Settings { workspace, top, .. } = self.settings;
        let mut found = Found {
            checkouts: BTreeSet::from([top.clone(), workspace.clone()]).into_iter().collect(),
            ..Found::default()
        };
        found.gitlinks.are_passed_over = focus.is_some_and(|focus| !focus.is_for_writing);
        found.stamps.note(workspace);
        found.stamps.note(&workspace.join(controls::WORKTREES));
        let matchers = denials::add_named(self, policy, home)?;
        credentials::deny_sources(self, policy)?;
        let mut reach = git::Reach::default();
        self.protect_git(&mut reach, global, &mut found)?;

        let findings = match focus.and_then(|focus| focus.paths_for(&matchers)) {
            Some(paths) => survey::survey_along(paths, (workspace, top), &self.rules, &matchers, self.opener)?,
            None => survey::survey((workspace, top), &self.rules, &matchers, self.opener)?,
        };
        let readable_env_files = denials::add_found(self, &findings, policy.env_file_treatment())?;
        if !findings.checkouts.is_empty() {
            found.checkouts.extend(findings.checkouts.iter().cloned());
            self.protect_git(&mut reach, global, &mut found)?;
        }
        grants::check_workspace(self)?;
        git::name_missing_grants(self, &reach)?;

        found.cached_survey = CachedSurvey { digest: matchers.digest(), paths: findings.cached_survey };
        let matched = findings.denied.into_iter().map(|(path, _)| path).collect();
        let (links, masked) =
            (std::mem::take(&mut self.links).into_iter().collect(), self.copies.keys().cloned().collect());
        Ok((Found { links, masked, matchers, matched, readable_env_files, ..found }, findings.signs))
    }

    fn protect_git(&mut self, reach: &mut git::Reach, global: &git::Global, found: &mut Found) -> Result<()> {
        let (rules, home) = (&self.rules, self.settings.host.home());
        let is_exposed = &|path: &Path| rules.exposure(path).shows_host();
        git::Search { is_exposed, home: home.as_deref(), gitlinks: &mut found.gitlinks, stamps: &mut found.stamps }
            .extend(reach, &found.checkouts);
        if let Some(failure) = reach.failures.drain(..).next() {
            return Err(failure);
        }
        let watched = git::protect(self, reach, global, &mut found.git_protected, &mut found.git_watched)?;
        found.checkouts.extend(watched.into_iter().filter(|it| !found.checkouts.contains(it)).collect::<Vec<_>>());
        Ok(())
    }
}
