//! Saying what a sandbox may do with a path, why, and what would change that.

use std::path::{Path, PathBuf};

use cofferdam_base::error::Result;
use cofferdam_base::remedy::{Key, Remedy};
use cofferdam_os::names::SYSTEM;
use serde::{Deserialize, Serialize};

use super::rules::{Decision, Effect, Exposure, Rank};
use super::{Boundary, PrivateFolder, Tools, is_env_file, path, plan, system};
use crate::settings::Origin;

/// What commands may do with something of the host's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Access {
    /// Read and write it.
    ReadWrite,
    /// Read it. Writes fail, or stay in the sandbox.
    ReadOnly,
    /// Use a stand-in of the session's own. The host's content is out of view.
    Private,
    /// Connect to it.
    Allowed,
    /// Nothing.
    Forbidden,
}

/// The answer to `cofferdam why`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Explanation {
    /// What was asked about.
    pub target: String,
    /// What commands may do with it.
    pub access: Access,
    /// The rule that decides, in words.
    pub rule: String,
    /// Where that rule comes from: `default`, an option, a variable or a file.
    pub origin: String,
    /// The smallest change that would allow more, unless everything is allowed.
    pub remedy: Option<Remedy>,
}

/// The rules of these folders read well for any path in them.
fn is_sessions_own(decision: Decision<'_>) -> bool {
    matches!(decision.exposure, Exposure::Private(folder) if !matches!(folder, PrivateFolder::Cache(_)))
}

impl Boundary {
    /// `path` is absolute, and may be a name that only the sandbox has, such as `/workspace/x`.
    pub fn explain(&self, path: &Path) -> Result<Explanation> {
        if !self.has_project {
            return Ok(self.explain_in_image(path));
        }
        let real = self.real_path(path)?;
        let decision = self.rules.decide(&real);
        if decision.cause.is_none() && self.abilities.tools != Tools::Host && system::is_in_every_image(&real) {
            return Ok(self.explain_in_image(&real));
        }
        let (mut rule, origin) = match decision.cause {
            _ if !self.abilities.confines() => ("there is no sandbox".to_owned(), &Origin::Default),
            Some((at, rule)) if at == real || is_sessions_own(decision) => (rule.name.to_string(), &rule.origin),
            Some((at, rule)) => {
                let place = if at == self.workspace { at.display().to_string() } else { self.short_name(at) };
                (format!("it is in {place}, and {}", rule.name.replacen("it ", "that ", 1)), &rule.origin)
            }
            None => ("it is outside the project, and no option allows it".to_owned(), &Origin::Default),
        };
        if decision.exposure == Exposure::Read && plan::has_copy(&self.rules, &self.copies, &real) {
            rule.push_str(", and commands read it without its logins");
        }
        let access = match decision.exposure {
            _ if !self.abilities.confines() => Access::ReadWrite,
            Exposure::Write => Access::ReadWrite,
            Exposure::Hidden if plan::has_copy(&self.rules, &self.copies, &real) => Access::ReadOnly,
            Exposure::Private(_)
                if self.caches.links.iter().any(|links| links.locked.is_none() && real.starts_with(&links.source)) =>
            {
                Access::ReadOnly
            }
            Exposure::Read | Exposure::Cache => Access::ReadOnly,
            Exposure::Private(PrivateFolder::Parent) => Access::Forbidden,
            Exposure::Private(_) if decision.cause.is_some_and(|(at, _)| at == real) || !real.exists() => {
                Access::Private
            }
            Exposure::Private(_) | Exposure::Hidden => Access::Forbidden,
        };
        let remedy = if access == Access::ReadWrite { None } else { Some(self.remedy(&real, decision)) };
        Ok(Explanation { target: real.display().to_string(), access, rule, origin: origin.to_string(), remedy })
    }

    fn explain_in_image(&self, path: &Path) -> Explanation {
        let (access, remedy) = if self.identity.writes_image {
            (Access::Private, None)
        } else {
            (Access::ReadOnly, Some(Remedy::set(Key::User, "root")))
        };
        let rule = "it is the image's, and the host's is out of view".to_owned();
        Explanation { target: path.display().to_string(), access, rule, origin: Origin::Default.to_string(), remedy }
    }

    pub fn real_path(&self, path: &Path) -> Result<PathBuf> {
        Ok(path::resolve(&self.name_on_host(path))?.real)
    }

    /// What the host calls a path of the sandbox. No link is followed.
    pub fn name_on_host(&self, path: &Path) -> PathBuf {
        if self.names.are_used() {
            return self.names.on_host(path).unwrap_or_else(|| path.to_owned());
        }
        if path.starts_with(&self.workspace) {
            return path.to_owned();
        }
        let renamed = self.aliases.iter().find_map(|alias| path::rebase(path, &alias.name, &alias.real));
        renamed.unwrap_or_else(|| path.to_owned())
    }

    fn remedy(&self, real: &Path, decision: Decision<'_>) -> Remedy {
        match decision.cause {
            Some((_, rule)) if rule.rank == Rank::Fixed => Remedy::words("none: no option exposes it"),
            Some((at, rule))
                if rule.rank == Rank::Chosen && matches!(rule.effect, Effect::Forbid | Effect::Protect) =>
            {
                Remedy::words(format!("drop that rule for {}, since it beats every grant", self.shown(at)))
            }
            Some((at, _)) if at == self.top && self.top != self.workspace => {
                let existing = real.ancestors().find(|it| it.exists()).unwrap_or(at);
                let how = if self.is_for_agent { "an agent that starts in" } else { "-C" };
                Remedy::words(format!("{how} {}", self.shown(at))).or(self.grant(Key::AllowWrite, existing))
            }
            Some((at, rule))
                if rule.origin == Origin::Default
                    && at.file_name().is_some_and(is_env_file)
                    && !self.copies.contains_key(at)
                    && self.copied.is_none()
                    && !self.abilities.denies_in_place()
                    && rule.effect == Effect::Forbid =>
            {
                Remedy::set(Key::EnvFiles, "masked").or(self.grant(Key::AllowRead, at))
            }
            cause => {
                // Only what exists can be granted, though a default can be lifted from what does not.
                let can_be_named = |step: &&Path| step.exists() || cause.is_some_and(|(at, _)| at == *step);
                if decision.exposure.shows_host() {
                    self.grant(Key::AllowWrite, real.ancestors().find(can_be_named).unwrap_or(real))
                } else {
                    self.grant(Key::AllowRead, real)
                }
            }
        }
    }

    /// The remedy of granting `path` by `key`.
    pub fn grant(&self, key: Key, path: &Path) -> Remedy {
        Remedy::set(key, self.short_name(path))
    }

    /// `path` as one would write it in an option.
    pub fn shown(&self, path: &Path) -> String {
        shell_words::quote(&self.short_name(path)).into_owned()
    }

    fn short_name(&self, path: &Path) -> String {
        let short = match path.strip_prefix(&self.workspace) {
            Ok(rest) if rest == "" => Path::new("."),
            Ok(rest) => rest,
            Err(_) => path,
        };
        String::from_utf8_lossy(&SYSTEM.with_slashes(short)).into_owned()
    }
}
