//! What holds for a path that has appeared since a boundary was built, without another search of the project.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cofferdam_base::error::Result;
use cofferdam_base::files::look_at;
use cofferdam_protocol::launch::Mount;

use super::rules::{Effect, Exposure, Rule};
use super::secret_files::SecretKind;
use super::survey::{Depth, SearchArea, is_source};
use super::{Boundary, Layout, SessionFolders, control_names, controls, git, layout, plan};

/// Why a path that has no rule would get one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NewPath {
    /// It is forbidden, unless a command made it or git holds it.
    Secret,
    /// It is protected.
    Control,
    /// A pattern of the user's forbids it.
    Forbidden,
    /// An ignore file lists it. Builds make many such paths.
    Listed,
}

/// What a live sandbox needs in order to deny some more paths.
pub struct NewCovers {
    /// The whole layout, for its scaffolds.
    pub layout: Layout,
    /// With their sources as the sandbox names them, parents first.
    pub mounts: Vec<Mount>,
}

impl Layout {
    /// This layout, once a sandbox has been given `covers`.
    pub fn with_covers(&self, covers: &NewCovers) -> Self {
        let is_added = |mount: &Mount| covers.mounts.iter().any(|added| added.target == mount.target);
        let mut layout = self.clone();
        layout.mounts.retain(|mount| !is_added(mount));
        layout.mounts.extend(covers.layout.mounts.iter().filter(|mount| is_added(mount)).cloned());
        layout.mounts.sort_by(|a, b| a.target.cmp(&b.target));
        layout.scaffolds.clone_from(&covers.layout.scaffolds);
        layout
    }
}

impl Boundary {
    /// Whether `folder` is one in which a new boundary would look for secrets and controls.
    pub fn searches(&self, folder: &Path) -> bool {
        SearchArea { workspace: &self.workspace, top: &self.top, depth: Depth::Any }.contains(folder)
    }

    /// None if a new boundary would treat `path` as this one does.
    pub fn classify_new(&self, path: &Path) -> Option<NewPath> {
        let (kind, rule) = self.rule_for_new(path)?;
        if !self.rules.exposure(path).shows_host() || path.symlink_metadata().is_err() {
            return None;
        }
        let mut rules = self.rules.clone();
        rules.add(path, rule);
        if rules.exposure(path) == self.rules.exposure(path) { None } else { Some(kind) }
    }

    fn rule_for_new(&self, path: &Path) -> Option<(NewPath, Rule)> {
        if !self.matchers.is_empty()
            && let Some(rule) = self.matchers.rule_without_gitignores(path, path.is_dir())
        {
            let kind = match rule.effect {
                Effect::Protect => NewPath::Control,
                _ if self.matchers.patterns.matching(path).next().is_some() => NewPath::Forbidden,
                _ => NewPath::Listed,
            };
            return Some((kind, rule));
        }
        if control_names::is_control(path) && self.is_own_source(path.parent()?) {
            return Some((NewPath::Control, controls::rule_for(path)?));
        }
        let secret = SecretKind::of_name(path.file_name()?).filter(|_| path.is_file() && !path.is_symlink())?;
        if secret.is_borne_out(path) {
            Some((NewPath::Secret, Rule::default(Effect::Forbid, secret.reason())))
        } else {
            None
        }
    }

    /// False in generated folders, and in nested checkouts, which are other projects.
    fn is_own_source(&self, folder: &Path) -> bool {
        let mut below_workspace = folder.ancestors().take_while(|step| !self.workspace.starts_with(step));
        folder.strip_prefix(&self.top).is_ok_and(is_source)
            && !below_workspace.any(|step| step.join(".git").symlink_metadata().is_ok())
    }

    /// This boundary, with the rule that `path` would get if the user were to make a file there.
    pub fn with_rule_for_absent(mut self, path: &Path) -> Result<Self> {
        let real = self.real_path(path)?;
        let is_secret = real.file_name().and_then(SecretKind::of_name).is_some_and(SecretKind::goes_by_name);
        if look_at(&real)?.is_some() || !real.parent().is_some_and(|folder| self.searches(folder)) {
            return Ok(self);
        }
        if is_secret {
            let why = "it would hold secrets if you made it, though a command may make one for itself";
            self.rules.add(real, Rule::default(Effect::Forbid, why));
        } else if let Some((_, rule)) = self.rule_for_new(&real) {
            self.rules.add(real, rule);
        }
        Ok(self)
    }

    /// This boundary, with the rules that `paths` lack and with their masked copies made anew.
    pub fn denying(&self, paths: &BTreeSet<PathBuf>) -> Self {
        let mut boundary = self.clone();
        let mut indexes = git::Indexes::default();
        for path in paths {
            let mut new = self.rule_for_new(path);
            let is_hidden = self.rules.exposure(path) == Exposure::Hidden;
            if let Some(kind) = path.file_name().and_then(SecretKind::of_name)
                && (!is_hidden || self.copies.contains_key(path))
                && let Some(stand_in) = self.stand_ins.of(path, kind, &mut indexes)
            {
                boundary.copies.insert(path.clone(), stand_in.content);
                if let Some((NewPath::Secret, rule)) = &mut new {
                    rule.name = stand_in.kind.reason().into();
                }
            }
            if let Some(content) = self.without_logins(path) {
                boundary.copies.insert(path.clone(), content);
            }
            if !is_hidden && let Some((_, rule)) = new {
                boundary.rules.add(path, rule);
            }
        }
        boundary
    }

    /// What commands are to read in place of `file`, if that is a protected config of git's with a login.
    pub fn without_logins(&self, file: &Path) -> Option<Vec<u8>> {
        git::logins::copy_of(file, &self.rules).filter(|_| self.rules.exposure(file) == Exposure::Read)
    }

    /// The host's files of which commands read a copy with less in it.
    pub fn copied_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.copies.keys().filter(|file| plan::has_copy(&self.rules, &self.copies, file))
    }

    /// The files that the copy of `file` is made from.
    pub fn sources_of_copy(&self, file: &Path) -> Vec<PathBuf> {
        let index = file.file_name().and_then(SecretKind::of_name).and_then(|_| git::index_file_for(file, &self.top));
        [file.to_owned()].into_iter().chain(index).collect()
    }

    /// Where the copy of `file` is, and what it should now hold.
    pub fn refreshed_copy(&self, file: &Path, support: &Path) -> Option<(PathBuf, Vec<u8>)> {
        let content = match file.file_name().and_then(SecretKind::of_name) {
            Some(kind) => self.stand_ins.of(file, kind, &mut git::Indexes::default())?.content,
            None => git::logins::filtered(file)?,
        };
        Some((layout::copy_in(support, file), content))
    }

    /// The mounts on, above and below `paths`. What is at or below one of `left_open` gets none.
    pub fn covers_for(
        &self,
        paths: &BTreeSet<PathBuf>,
        left_open: &[PathBuf],
        places: &SessionFolders,
    ) -> Result<NewCovers> {
        let layout = self.layout_without(left_open, places)?;
        let is_related = |mount: &Mount| {
            let target = self.name_on_host(&mount.target);
            paths.iter().any(|path| path.starts_with(&target) || target.starts_with(path))
        };
        let mounts = layout.inner_mounts(places).into_iter().filter(is_related).collect();
        Ok(NewCovers { layout, mounts })
    }
}
