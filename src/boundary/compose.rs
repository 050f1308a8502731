//! Drawing up a boundary, one step after another.

use super::rules::{Effect, Exposure, PrivateFolder, Rule};
use super::survey::{self, Opener};
use super::toolchains::{self, Overlays};
use super::{
    Abilities, Boundary, Draft, FileDenial, Identity, Matchers, Provenance, RootPowers, SUPPORT, Seed, Tools, denials,
    git, grants, path, system,
};
use crate::error::Result;
use crate::notice::Notice;
use crate::os::stamp::Stamps;
use crate::settings::{ExecutionPolicy, Network, Settings, seatbelt};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

const GIT_CONFIG: &str = "gitconfig";

const GIT_EXCLUDES: &str = "git-excludes";

/// What the boundary must know of its session.
#[derive(Clone, Copy)]
pub(crate) struct Surroundings<'a> {
    pub(crate) abilities: &'a Abilities,
    pub(crate) provenance: &'a Provenance,
    /// The host folders behind the private home and `/tmp`.
    pub(crate) home: &'a Path,
    pub(crate) tmp: &'a Path,
}

/// What was seen of the project while its boundary was drawn, and what no mount can hold in place.
#[derive(Debug, Default)]
pub(crate) struct Found {
    /// Links that lead to protected paths, each with its text.
    pub(crate) links: Vec<(PathBuf, PathBuf)>,
    /// The git folders and `.git` files that it protects.
    pub(crate) git_protected: BTreeSet<PathBuf>,
    /// The checkouts that the search for those began at.
    pub(crate) checkouts: Vec<PathBuf>,
    pub(crate) gitlinks: git::Gitlinks,
    /// What all that was read from.
    pub(crate) stamps: Stamps,
    pub(crate) matchers: Matchers,
    /// What they have matched, under the names that the walk found.
    pub(crate) matched: Vec<PathBuf>,
    pub(crate) readable_env_files: Vec<PathBuf>,
}

impl Boundary {
    /// `policy` is the whole policy: the session's, with a command's own on top.
    pub(crate) fn new(
        settings: &Settings,
        policy: &ExecutionPolicy,
        around: Surroundings<'_>,
    ) -> Result<(Self, Found)> {
        policy.check()?;
        let abilities = around.abilities;
        abilities.check(&settings.values, policy)?;
        let by_name = abilities.denies == FileDenial::ByName;
        let identity = Identity::choose(settings, abilities);
        let home = path::resolve(&settings.host.home().unwrap_or_else(|| "/home/sandbox".into()))?;
        let workspace = path::resolve(&settings.workspace_name)?;
        let opener = if identity.administrator || identity.uid != settings.host.uid {
            Opener::Another
        } else {
            Opener::Caller(settings.host.uid)
        };
        let mut draft = Draft::new(settings, around.provenance, opener, if by_name { around.home } else { &home.real });

        draft.has_mounts = abilities.denies == FileDenial::Mounts;
        draft.set("SANDBOX", abilities.name.to_string());
        let found = if !abilities.confines() {
            Found::default()
        } else {
            draft.make_private(&home, &identity)?;
            if by_name {
                draft.set("TMPDIR", around.tmp);
            } else if abilities.is_container {
                draft.alias(Path::new("/workspace"), &workspace.real);
            }
            if abilities.tools == Tools::Host {
                system::grant(&mut draft)?;
                system::cover_secrets(&mut draft, &identity)?;
                let owner = if settings.host.uid == 0 { identity.uid } else { settings.host.uid };
                toolchains::grant(&mut draft, &home.real, Overlays(abilities.overlays.then_some(owner)));
            }
            grants::add(&mut draft, &workspace, policy)?;
            let support = if by_name { None } else { Some(Path::new(SUPPORT)) };
            draft.deny_all(policy, &home.real, support)?
        };

        let (network, relay) = super::network::choose(settings, policy, abilities)?;
        if network == Network::Host && abilities.confines() {
            draft.notices.push(Notice::warning(
                "the sandbox shares the host's network: commands reach every service on its loopback",
            ));
        }
        if identity.administrator && abilities.root == RootPowers::Real {
            draft
                .notices
                .push(Notice::warning("commands run as root: the files that they make in the project will be root's"));
        }
        tracing::debug!(rules = draft.rules.paths().count(), %network, uid = identity.uid, "drew the boundary");
        for path in draft.rules.paths() {
            tracing::trace!(path = %path.display(), exposure = ?draft.rules.exposure(path), "boundary");
        }
        let Draft { rules, seeds, notices, aliases, variables, support_files, .. } = draft;
        let boundary = Self {
            abilities: abilities.clone(),
            identity,
            workspace: workspace.real,
            workspace_name: workspace.name,
            home: home.real,
            network,
            relay,
            connections: policy.connections.clone(),
            limits: settings.values.limits.clone(),
            run_flags: settings.values.run_flags.as_ref().map(|given| given.value.clone()).unwrap_or_default(),
            seatbelt: if by_name { seatbelt::read(&settings.host, &settings.workspace, settings.trust)? } else { None },
            rules,
            seeds,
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
        self.alias(&home.name, &home.real);
        self.alias(&tmp.name, &tmp.real);
        self.set("HOME", self.home_inside.clone());
        self.set("USER", &identity.name);
        self.set("LOGNAME", &identity.name);
        Ok(())
    }

    /// `support` is where commands find the support folder, if it is mounted.
    fn deny_all(&mut self, policy: &ExecutionPolicy, home: &Path, support: Option<&Path>) -> Result<Found> {
        let workspace = &self.settings.workspace;
        let mut found = Found { checkouts: vec![workspace.clone()], ..Found::default() };
        found.stamps.note(workspace);
        let matchers = denials::add_named(self, policy, home)?;
        let global = git::Global::read(&self.settings.host, git::folder_of(workspace)?.as_deref())?;
        let mut reach = git::Reach::default();
        self.protect_git(&mut reach, &global, &mut found)?;
        let findings = survey::survey(workspace, &self.rules, &matchers, self.opener)?;
        let readable_env_files = denials::add_found(self, &findings)?;
        if !findings.checkouts.is_empty() {
            found.checkouts.extend(findings.checkouts.iter().cloned());
            self.protect_git(&mut reach, &global, &mut found)?;
        }
        grants::check_workspace(self)?;

        if findings.has_rust {
            self.seeds.append(&mut self.rust_seeds);
        }
        self.set_up_git(&global, &findings.checkouts, home, support);
        if self.rules.exposure(home) == Exposure::Read {
            self.set("XDG_CACHE_HOME", "/tmp/.cache");
        }
        let matched = findings.denied.into_iter().map(|(path, _)| path).collect();
        Ok(Found {
            links: std::mem::take(&mut self.links).into_iter().collect(),
            matchers,
            matched,
            readable_env_files,
            ..found
        })
    }

    fn protect_git(&mut self, reach: &mut git::Reach, global: &git::Global, found: &mut Found) -> Result<()> {
        let (rules, home) = (&self.rules, self.settings.host.home());
        let is_exposed = &|path: &Path| rules.exposure(path).shows_host();
        git::Search { is_exposed, home: home.as_deref(), gitlinks: &mut found.gitlinks, stamps: &mut found.stamps }
            .extend(reach, &found.checkouts);
        if let Some(failure) = reach.failures.drain(..).next() {
            return Err(failure);
        }
        git::protect(self, reach, global, &mut found.git_protected)
    }

    /// Gives git the user's name, and has it pass over what is covered.
    fn set_up_git(&mut self, global: &git::Global, nested: &[PathBuf], home: &Path, support: Option<&Path>) {
        let covered = self.rules.paths().filter(|path| self.rules.exposure(path) == Exposure::Hidden);
        let checkouts = || nested.iter().chain([&self.settings.workspace]);
        let excludes = global.excludes(covered.filter_map(|path| {
            checkouts().filter_map(|root| path.strip_prefix(root).ok()).min_by_key(|rest| rest.as_os_str().len())
        }));
        let config = match support {
            Some(support) => {
                let config = global.for_sandbox(&support.join(GIT_EXCLUDES));
                self.support_files.push((GIT_EXCLUDES, excludes));
                // The user's own file is in view then, so ours goes beneath it.
                if self.rules.exposure(&home.join(".gitconfig")).shows_host() {
                    self.support_files.push((GIT_CONFIG, config.clone()));
                    self.set("GIT_CONFIG_SYSTEM", support.join(GIT_CONFIG));
                }
                config
            }
            None => {
                let name = Path::new(".config/git/ignore");
                self.seeds.push(Seed::File { name: name.into(), content: excludes });
                global.for_sandbox(&self.home_inside.join(name))
            }
        };
        self.seeds.push(Seed::File { name: ".gitconfig".into(), content: config });
    }
}
