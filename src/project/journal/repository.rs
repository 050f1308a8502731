//! Telling git's everyday work in its folder from the making of a repository, and from the loss of one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::model::{Body, Difference, Fate, Node, RefValues, Repository};
use super::objects::{self, Objects};
use super::scope::is_gits;
use super::store::Store;
use crate::error::Result;

const MAX_REFS: usize = 100;
const MAX_VALUE: usize = 300;

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Before,
    After,
}

/// The git folders before and after `differences`, which the manifest has taken in.
struct Sides<'a> {
    store: &'a mut Store,
    before: HashMap<PathBuf, Option<Node>>,
    /// By git folder and side.
    packed: HashMap<(PathBuf, bool), BTreeMap<String, String>>,
}

pub(super) fn concerns_git(difference: &Difference) -> bool {
    is_gits(&difference.path, difference.nodes().any(Node::is_folder))
}

/// Sorts differences in git's folders by repository.
pub(super) fn judge(store: &mut Store, mut differences: Vec<Difference>) -> Result<Vec<Repository>> {
    differences.retain(|difference| !difference.is_hidden());
    let before = differences.iter().map(|it| (it.path.clone(), it.before.clone())).collect();
    let (mut sides, mut groups) = (Sides { store, before, packed: HashMap::new() }, BTreeMap::<_, Vec<_>>::new());
    for difference in differences {
        groups.entry(sides.folder_of(&difference.path).to_owned()).or_default().push(difference);
    }
    let mut repositories = Vec::new();
    for (folder, files) in groups {
        let (fate, refs) = match (sides.is_sound(&folder, Side::Before)?, sides.is_sound(&folder, Side::After)?) {
            (false, true) => (Fate::Made, Vec::new()),
            (true, false) => (Fate::Destroyed, Vec::new()),
            // Another look came in the middle of its making, or of its removal.
            (false, false) => (Fate::Damaged, Vec::new()),
            (true, true) => {
                let refs = sides.moved_refs(&folder, &files)?;
                (sides.fate(&folder, &files, &refs)?, refs)
            }
        };
        repositories.push(Repository { folder, fate, files, refs });
    }
    Ok(repositories)
}

impl Sides<'_> {
    fn node(&self, path: &Path, side: Side) -> Option<&Node> {
        match self.before.get(path) {
            Some(before) if side == Side::Before => before.as_ref(),
            _ => self.store.manifest.get(path).map(|seen| &seen.node),
        }
    }

    fn has_parts(&self, folder: &Path, side: Side) -> bool {
        let has = |name| self.node(&folder.join(name), side).is_some();
        has("HEAD") && (has("commondir") || (has("objects") && has("refs")))
    }

    /// That of a submodule or a worktree, or else the outermost.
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

    fn text(&mut self, path: &Path, side: Side) -> Result<Option<String>> {
        match self.node(path, side).map(|node| node.body.clone()) {
            Some(Body::File(id)) => Ok(Some(String::from_utf8_lossy(&self.store.content(&id)?).into_owned())),
            _ => Ok(None),
        }
    }

    fn is_sound(&mut self, folder: &Path, side: Side) -> Result<bool> {
        let is_head =
            |text: String| text.starts_with("ref:") || text.bytes().take_while(u8::is_ascii_hexdigit).count() >= 40;
        Ok(self.has_parts(folder, side) && self.text(&folder.join("HEAD"), side)?.is_none_or(is_head))
    }

    fn packed(&mut self, folder: &Path, side: Side) -> Result<&BTreeMap<String, String>> {
        let key = (folder.to_owned(), side == Side::Before);
        if !self.packed.contains_key(&key) {
            let text = self.text(&folder.join("packed-refs"), side)?.unwrap_or_default();
            let rows = text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(' '));
            self.packed.insert(key.clone(), rows.map(|(id, name)| (name.to_owned(), id.to_owned())).collect());
        }
        Ok(&self.packed[&key])
    }

    /// An object's id, or the name of another ref.
    fn value(&mut self, folder: &Path, name: &str, side: Side) -> Result<Option<String>> {
        let text = match self.text(&folder.join(name), side)? {
            Some(text) => Some(text.trim_start_matches("ref:").trim().to_owned()),
            None => self.packed(folder, side)?.get(name).cloned(),
        };
        Ok(text.map(|text| text[..text.floor_char_boundary(MAX_VALUE)].to_owned()))
    }

    fn moved_refs(&mut self, folder: &Path, files: &[Difference]) -> Result<Vec<RefValues>> {
        let mut names = BTreeSet::new();
        for name in files.iter().filter_map(|file| file.path.strip_prefix(folder).ok()?.to_str()) {
            if name == "packed-refs" {
                let old = self.packed(folder, Side::Before)?.clone();
                let new = self.packed(folder, Side::After)?;
                names.extend(old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name)).cloned());
            } else if name == "HEAD" || name.starts_with("refs/") {
                names.insert(name.to_owned());
            }
        }
        let mut moved = Vec::new();
        for name in names {
            let (old, new) = (self.value(folder, &name, Side::Before)?, self.value(folder, &name, Side::After)?);
            if old != new && moved.len() < MAX_REFS {
                moved.push((name, old, new));
            }
        }
        Ok(moved)
    }

    /// For a repository that git can still open.
    fn fate(&mut self, folder: &Path, files: &[Difference], moved: &[RefValues]) -> Result<Fate> {
        let is_object = |node: &Node| matches!(node.body, Body::Object { .. });
        let body = |node: &Option<Node>| node.as_ref().map(|node| node.body.clone());
        let lost: Vec<_> = files
            .iter()
            .filter(|it| it.before.as_ref().is_some_and(is_object) && body(&it.before) != body(&it.after))
            .collect();
        let has_lost_index = files.iter().any(|it| it.after.is_none() && it.path == folder.join("index"));
        if lost.is_empty() {
            return Ok(if has_lost_index { Fate::Damaged } else { Fate::Used });
        }
        let head = self.value(folder, "HEAD", Side::Before)?.unwrap_or_default();
        let tips = [self.value(folder, &head, Side::Before)?, Some(head)]
            .into_iter()
            .chain(moved.iter().map(|it| it.1.clone()));
        let present = Objects::open(&self.store.place.top.join(folder).join("objects"));
        if tips.flatten().filter_map(|tip| objects::parse_id(&tip)).any(|id| !present.has(&id)) {
            return Ok(Fate::Destroyed);
        }
        // Git removes objects when it has packed them anew, which another look may have seen already.
        let has_new_pack =
            files.iter().any(|it| it.before.is_none() && it.path.extension().is_some_and(|it| it == "pack"));
        let is_missed = |file: &&Difference| {
            let kept = objects::name_of(&file.path).map(|name| objects::folder(&self.store.place).join(name));
            file.after.is_some()
                || (!has_new_pack
                    && kept
                        .and_then(|it| objects::some_ids_in(&it))
                        .is_none_or(|ids| !ids.iter().all(|id| present.has(id))))
        };
        Ok(if has_lost_index || lost.iter().any(is_missed) { Fate::Damaged } else { Fate::Used })
    }
}
