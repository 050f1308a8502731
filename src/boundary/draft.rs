//! Drawing up a boundary, one step after another.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::path::{self, closed_above};
use super::plan::Alias;
use super::rules::{Effect, Exposure, PathRules, PrivateFolder, Rule};
use super::toolchains::{self, Overlays};
use super::{
    Boundary, Identity, Provenance, RootPowers, SUPPORT, Seed, Surroundings, Tools, Watch, denials, git, grants,
    survey, system,
};
use crate::error::{Error, Result};
use crate::notice::Notice;
use crate::protocol::Environment;
use crate::settings::{ExecutionPolicy, Network, Origin, ProviderKind, Settings, seatbelt};

const GIT_CONFIG: &str = "gitconfig";
const GIT_EXCLUDES: &str = "git-excludes";

/// A boundary in the making.
pub(super) struct Draft<'a> {
    pub(super) settings: &'a Settings,
    pub(super) provenance: &'a Provenance,
    /// What `HOME` is for commands.
    pub(super) home_inside: PathBuf,
    pub(super) has_mounts: bool,
    pub(super) rules: PathRules,
    /// Links that lead to protected paths, each with its text. No mount can hold a link in place.
    pub(super) links: Vec<(PathBuf, PathBuf)>,
    /// What the walk has matched, under the names that it found.
    pub(super) matched: Vec<PathBuf>,
    pub(super) seeds: Vec<Seed>,
    /// Seeds that are worth their cost only in a Rust project.
    pub(super) rust_seeds: Vec<Seed>,
    pub(super) notices: Vec<Notice>,
    aliases: Vec<Alias>,
    variables: Environment,
    support_files: Vec<(&'static str, Vec<u8>)>,
}

impl Boundary {
    /// `policy` is the whole policy: the session's, with a command's own on top.
    pub(crate) fn new(
        settings: &Settings,
        policy: &ExecutionPolicy,
        around: Surroundings<'_>,
    ) -> Result<(Self, Watch)> {
        policy.check()?;
        let abilities = around.abilities;
        let is_seatbelt = abilities.provider == ProviderKind::Seatbelt;
        let identity = Identity::choose(settings, abilities);
        let home = path::resolve(&settings.host.home().unwrap_or_else(|| "/home/sandbox".into()))?;
        let workspace = path::resolve(&settings.workspace_name)?;
        let mut draft = Draft::new(settings, around.provenance, if is_seatbelt { around.home } else { &home.real });

        draft.has_mounts = !is_seatbelt && abilities.tools != Tools::Unconfined;
        draft.set("SANDBOX", abilities.provider.to_string());
        let watch = if abilities.tools == Tools::Unconfined {
            refuse_denials(policy)?;
            Watch::default()
        } else {
            draft.make_private(&home, &identity)?;
            if is_seatbelt {
                draft.set("TMPDIR", around.tmp);
            } else if abilities.provider.is_engine() {
                draft.alias(Path::new("/workspace"), &workspace.real);
            }
            if abilities.tools == Tools::Host {
                system::grant(&mut draft);
                system::cover_secrets(&mut draft, &identity);
                let owner = if settings.host.uid == 0 { identity.uid } else { settings.host.uid };
                toolchains::grant(&mut draft, &home.real, Overlays(abilities.overlays.then_some(owner)));
            }
            grants::add(&mut draft, &workspace, policy)?;
            let support = if is_seatbelt { None } else { Some(Path::new(SUPPORT)) };
            draft.deny_all(policy, &home.real, support)?
        };

        let (network, relay) = super::network::choose(settings, policy, abilities.provider)?;
        if network == Network::Host && abilities.tools != Tools::Unconfined {
            draft.notices.push(Notice::warning(
                "the sandbox shares the host's network: commands reach every service on its loopback",
            ));
        }
        if identity.administrator && abilities.root == RootPowers::Real {
            draft
                .notices
                .push(Notice::warning("commands run as root: the files that they make in the project will be root's"));
        }
        let Draft { has_mounts, rules, seeds, notices, aliases, variables, support_files, .. } = draft;
        let boundary = Self {
            tools: abilities.tools.clone(),
            identity,
            workspace: workspace.real,
            workspace_name: workspace.name,
            home: home.real,
            network,
            relay,
            connections: policy.connections.clone(),
            provider: abilities.provider,
            limits: settings.values.limits.clone(),
            run_flags: settings.values.run_flags.as_ref().map(|given| given.value.clone()).unwrap_or_default(),
            seatbelt: if is_seatbelt {
                seatbelt::read(&settings.host, &settings.workspace, settings.trust)?
            } else {
                None
            },
            rules,
            seeds,
            notices,
            has_mounts,
            aliases,
            variables,
            support_files,
        };
        Ok((boundary, watch))
    }
}

/// Without a sandbox nothing can be denied. Files' denials are covered by the warning on every run.
fn refuse_denials(policy: &ExecutionPolicy) -> Result<()> {
    let rules = policy.paths.iter().filter(|rule| !rule.effect.is_grant()).map(|rule| &rule.origin);
    let switches = [&policy.read_only, &policy.gitignored].into_iter().flatten().map(|given| &given.origin);
    match rules.chain(switches).find(|origin| matches!(origin, Origin::Option(_))) {
        Some(option) => Err(Error::unenforceable(
            format_args!("the provider none cannot enforce {option}"),
            "choose a sandbox with --provider",
        )),
        None => Ok(()),
    }
}

impl<'a> Draft<'a> {
    fn new(settings: &'a Settings, provenance: &'a Provenance, home_inside: &Path) -> Self {
        let (rules, links, matched, seeds, rust_seeds, notices, aliases, variables, support_files) = Default::default();
        let home_inside = home_inside.to_owned();
        Self {
            settings,
            provenance,
            has_mounts: false,
            home_inside,
            rules,
            links,
            matched,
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
            resolved.links.iter().for_each(|link| self.watch_link(link));
        }
        if let Some(folder) = closed_above(&resolved.real)
            .filter(|folder| folder.metadata().is_ok_and(|it| it.uid() == self.settings.host.uid))
        {
            self.rules.add(folder, Rule::closed());
        }
        self.rules.add(resolved.real, rule.clone());
        Ok(())
    }

    pub(super) fn watch_link(&mut self, link: &Path) {
        let known = self.links.iter().any(|(known, _)| known == link);
        self.links.extend(link.read_link().ok().filter(|_| !known).map(|text| (link.to_owned(), text)));
    }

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
    fn deny_all(&mut self, policy: &ExecutionPolicy, home: &Path, support: Option<&Path>) -> Result<Watch> {
        let workspace = &self.settings.workspace;
        let matchers = denials::add_named(self, policy, home)?;
        let global = git::Global::read(&self.settings.host, git::folder_of(workspace).as_deref());
        let git_folders = git::protect(self, workspace, &global)?;
        let findings = survey::survey(workspace, &self.rules, &matchers)?;
        let readable = denials::add_found(self, &findings, &global)?;
        grants::check_workspace(self)?;

        self.matched = findings.denied.into_iter().map(|(path, _)| path).collect();
        if findings.has_rust {
            self.seeds.append(&mut self.rust_seeds);
        }
        self.set_up_git(&global, &findings.checkouts, home, support);
        if self.rules.exposure(home) == Exposure::Read {
            self.set("XDG_CACHE_HOME", "/tmp/.cache");
        }
        Ok(Watch::new(self, git_folders, matchers, readable))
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
