//! Telling git's everyday work in its folder from the making of a repository, and from the loss of one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use cofferdam_base::error::Result;
use cofferdam_os::names::SYSTEM;
use cofferdam_policy::boundary::git::refs::{self, Target, reftable};
use gix::bstr::ByteSlice;

use super::model::{Body, Difference, Fate, Node, RefValues, Repository};
use super::objects;
use super::scope::is_gits;
use super::sides::{STASH, STASH_LOG, Side, Sides, table_list};
use super::store::Store;
use crate::project::git_paths::PACKED_REFS;

/// In one step.
pub(super) const MAX_REFS: usize = 100_000;
const MAX_VALUE: usize = 4096;

struct MovedRef {
    name: String,
    old: Option<Target>,
    new: Option<Target>,
}

impl MovedRef {
    fn into_stored(self) -> RefValues {
        let text = |target: Target| {
            let mut text = target.to_string();
            text.truncate(text.floor_char_boundary(MAX_VALUE));
            text
        };
        (self.name, self.old.map(text), self.new.map(text))
    }
}

pub(super) fn concerns_git(difference: &Difference) -> bool {
    is_gits(&difference.path, difference.nodes().any(Node::is_folder))
}

/// Sorts differences in git's folders by repository.
pub(super) fn judge(store: &mut Store, mut differences: Vec<Difference>) -> Result<(Vec<Repository>, Sides<'_>)> {
    differences.retain(|difference| !difference.is_hidden());
    let mut sides = Sides::new(store, &differences);
    let mut by_folder = BTreeMap::<_, Vec<_>>::new();
    for difference in differences {
        by_folder.entry(sides.folder_of(&difference.path).to_owned()).or_default().push(difference);
    }
    let mut repositories = Vec::new();
    for (folder, files) in by_folder {
        repositories.extend(sides.judge_folder(&folder, files)?);
    }
    Ok((repositories, sides))
}

/// Whether it is one of the notes that git keeps in a reftable for itself, such as `ORIG_HEAD`.
pub(super) fn is_pseudo_ref(name: &str) -> bool {
    name != "HEAD" && name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')
}

fn is_lost_object(file: &Difference) -> bool {
    let before = file.before.as_ref().map(|node| &node.body);
    let after = file.after.as_ref().map(|node| &node.body);
    matches!(before, Some(Body::Object { .. })) && before != after
}

fn is_ref(content: &[u8]) -> bool {
    // Gix rejects the placeholder that `HEAD` holds where the refs are in tables.
    content.starts_with(b"ref:") || refs::decode_loose(content).is_some()
}

impl Sides<'_> {
    fn judge_folder(&mut self, folder: &Path, files: Vec<Difference>) -> Result<Vec<Repository>> {
        let part = |fate, files| Repository { folder: folder.to_owned(), fate, files, refs: Vec::new() };
        match (self.is_sound(folder, Side::Before)?, self.is_sound(folder, Side::After)?) {
            (false, true) => return Ok(vec![part(Fate::Made, files)]),
            (false, false) => return Ok(vec![part(Fate::Incomplete, files)]),
            (true, false) => return Ok(vec![part(Fate::Destroyed, files)]),
            (true, true) => {}
        }
        let moved = self.moved_refs(folder, &files)?;
        if self.has_lost_history(folder, &files, &moved)? {
            return Ok(vec![part(Fate::Destroyed, files)]);
        }
        let (damaged, used) = self.separate_damage(folder, files)?;
        let mut parts = Vec::new();
        if !damaged.is_empty() {
            parts.push(part(Fate::Damaged, damaged));
        }
        let refs = moved.into_iter().map(MovedRef::into_stored).collect();
        parts.push(Repository { refs, ..part(Fate::Used, used) });
        Ok(parts)
    }

    fn has_parts(&self, folder: &Path, side: Side) -> bool {
        let has = |name| self.node(&folder.join(name), side).is_some();
        has("HEAD") && (has("commondir") || (has("objects") && has("refs")))
    }

    /// The git folder that `path` is in: that of a submodule or a worktree, or else the outermost.
    fn folder_of<'a>(&self, path: &'a Path) -> &'a Path {
        let is_known = |folder: &&Path| self.node(folder, Side::Before).or(self.node(folder, Side::After)).is_some();
        let mut outermost = path;
        for folder in path.ancestors().take_while(|folder| is_gits(folder, true)).take_while(is_known) {
            if self.has_parts(folder, Side::Before) || self.has_parts(folder, Side::After) {
                return folder;
            }
            outermost = folder;
        }
        outermost
    }

    fn is_sound(&mut self, folder: &Path, side: Side) -> Result<bool> {
        if !self.has_parts(folder, side) {
            return Ok(false);
        }
        Ok(self.content(&folder.join("HEAD"), side)?.is_none_or(|head| is_ref(&head)))
    }

    /// The refs that `files` may have moved.
    fn touched_refs(&mut self, folder: &Path, files: &[Difference]) -> Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        let mut has_table_changed = false;
        for name in files.iter().filter_map(|file| file.path.strip_prefix(folder).ok()) {
            has_table_changed |= name == PACKED_REFS || name.starts_with(reftable::FOLDER);
            if name == "HEAD" || name.starts_with("refs") {
                names.extend(str::from_utf8(&SYSTEM.with_slashes(name)).ok().map(str::to_owned));
            }
        }
        if has_table_changed {
            let old = self.table(folder, Side::Before)?;
            let new = self.table(folder, Side::After)?;
            let changed = old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name));
            names.extend(changed.filter_map(|name| name.to_str().ok()).map(str::to_owned));
        }
        names.retain(|name| name == "HEAD" || name.starts_with("refs/") || self.uses_reftable(folder, Side::After));
        Ok(names)
    }

    fn moved_refs(&mut self, folder: &Path, files: &[Difference]) -> Result<Vec<MovedRef>> {
        let mut moved = Vec::new();
        for name in self.touched_refs(folder, files)? {
            let old = self.target(folder, &name, Side::Before)?;
            let new = self.target(folder, &name, Side::After)?;
            if old != new {
                moved.push(MovedRef { name, old, new });
            }
        }
        moved.extend(self.dropped_stashes(folder)?);
        // An old value matters more than a new ref.
        moved.sort_by_key(|it| it.old.is_none());
        moved.truncate(MAX_REFS);
        Ok(moved)
    }

    /// All stashes but the latest are only in the reflog.
    fn dropped_stashes(&mut self, folder: &Path) -> Result<Vec<MovedRef>> {
        let may_have_changed = self.before.contains_key(&folder.join(STASH_LOG))
            || (self.before.contains_key(&table_list(folder)) && self.target(folder, STASH, Side::Before)?.is_some());
        if !may_have_changed {
            return Ok(Vec::new());
        }
        let old = self.stashes(folder, Side::Before)?;
        let kept = BTreeSet::from_iter(self.stashes(folder, Side::After)?);
        let mut dropped = Vec::new();
        for (place, id) in old.into_iter().enumerate().skip(1) {
            if !kept.contains(&id) {
                dropped.push(MovedRef { name: format!("stash@{{{place}}}"), old: Some(Target::Object(id)), new: None });
            }
        }
        Ok(dropped)
    }

    /// Whether the branch that is checked out has gone, or a commit that a ref named.
    fn has_lost_history(&mut self, folder: &Path, files: &[Difference], moved: &[MovedRef]) -> Result<bool> {
        let has_lost_objects = files.iter().any(is_lost_object);
        if !has_lost_objects && moved.iter().all(|it| it.new.is_some()) {
            return Ok(false);
        }
        let mut head = self.target(folder, "HEAD", Side::Before)?;
        if let Some(Target::Symbolic(branch)) = &head {
            let branch = branch.to_string();
            let is_gone = moved.iter().any(|it| it.name == branch && it.new.is_none());
            let has_head_moved = moved.iter().any(|it| it.name == "HEAD" && it.new.is_some());
            if is_gone && !has_head_moved {
                return Ok(true);
            }
            head = self.target(folder, &branch, Side::Before)?;
        }
        let tips = moved.iter().filter(|it| !is_pseudo_ref(&it.name));
        let mut old_tips = head.iter().chain(tips.flat_map(|it| &it.old)).filter_map(Target::object);
        Ok(has_lost_objects && old_tips.any(|id| !self.has_object(folder, id)))
    }

    /// Returns the files that git would not have left so, and the others.
    fn separate_damage(&mut self, folder: &Path, files: Vec<Difference>) -> Result<(Vec<Difference>, Vec<Difference>)> {
        let has_new_pack =
            files.iter().any(|it| it.before.is_none() && it.path.extension().is_some_and(|it| it == "pack"));
        let mut damaged = Vec::new();
        let mut used = Vec::new();
        for file in files {
            let is_damaged = if file.before.is_none() {
                false
            } else if is_lost_object(&file) {
                // Git removes objects when it has packed them anew, which another look may have seen already.
                file.after.is_some() || !(has_new_pack || self.still_has_objects_of(folder, &file.path))
            } else {
                self.is_damaged(folder, &file)?
            };
            if is_damaged {
                damaged.push(file);
            } else {
                used.push(file);
            }
        }
        // Lost files need their folders.
        let above: BTreeSet<_> =
            damaged.iter().flat_map(|file| file.path.ancestors().skip(1)).map(Path::to_owned).collect();
        damaged.extend(used.extract_if(.., |file| file.after.is_none() && above.contains(&file.path)));
        Ok((damaged, used))
    }

    /// Whether the repository still has the objects that were in the file at `path`.
    fn still_has_objects_of(&mut self, folder: &Path, path: &Path) -> bool {
        let Some(name) = objects::name_of(path) else { return false };
        let Some(ids) = objects::some_ids_in(&objects::folder(&self.store.place).join(name)) else { return false };
        ids.into_iter().all(|id| self.has_object(folder, id))
    }

    /// For a file that was there before, and holds no objects.
    fn is_damaged(&mut self, folder: &Path, file: &Difference) -> Result<bool> {
        let name = file.path.strip_prefix(folder).unwrap_or(&file.path);
        if name.starts_with(reftable::FOLDER) {
            // Git never changes a table, and removes one only after taking it off the list.
            let is_listed = self.listed_tables(folder, Side::After)?.contains(&file.path);
            return Ok(is_listed || self.target(folder, "HEAD", Side::After)?.is_none());
        }
        let holds_refs = (name == PACKED_REFS || name.starts_with("refs")) && !self.uses_reftable(folder, Side::After);
        if name != "index" && !holds_refs {
            return Ok(false);
        }
        let Some(content) = self.content(&file.path, Side::After)? else {
            return Ok(name == "index" && file.after.is_none());
        };
        Ok(if name == "index" {
            !objects::ends_with_its_checksum(&content)
        } else if name == PACKED_REFS {
            !content.lines().all(|line| is_ref(line) || line.starts_with(b"#") || line.starts_with(b"^"))
        } else {
            content.is_empty() || !content.lines().all(is_ref)
        })
    }
}
