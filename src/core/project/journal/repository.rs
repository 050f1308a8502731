//! Telling git's everyday work in its folder from the making of a repository, and from the loss of one.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use cofferdam_base::error::Result;

use super::model::{Body, Difference, Fate, Node, RefValues, Repository};
use super::objects::{self, Objects};
use super::scope::is_gits;
use super::store::Store;

const MAX_REFS: usize = 10_000;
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
        let whole = |fate, files| Repository { folder: folder.clone(), fate, files, refs: Vec::new() };
        match (sides.is_sound(&folder, Side::Before)?, sides.is_sound(&folder, Side::After)?) {
            (false, true) => repositories.push(whole(Fate::Made, files)),
            (false, false) => repositories.push(whole(Fate::Incomplete, files)),
            (true, false) => repositories.push(whole(Fate::Destroyed, files)),
            (true, true) => {
                let refs = sides.moved_refs(&folder, &files)?;
                if sides.has_lost_history(&folder, &files, &refs)? {
                    repositories.push(whole(Fate::Destroyed, files));
                    continue;
                }
                let (spoilt, used) = sides.part_damage(&folder, files)?;
                repositories.extend((!spoilt.is_empty()).then(|| whole(Fate::Damaged, spoilt)));
                repositories.push(Repository { refs, ..whole(Fate::Used, used) });
            }
        }
    }
    Ok(repositories)
}

fn is_ref(text: &str) -> bool {
    text.starts_with("ref:") || text.bytes().take_while(u8::is_ascii_hexdigit).count() >= 40
}

fn is_lost_object(file: &Difference) -> bool {
    let body = |node: &Option<Node>| node.as_ref().map(|node| node.body.clone());
    matches!(body(&file.before), Some(Body::Object { .. })) && body(&file.before) != body(&file.after)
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
        Ok(self.has_parts(folder, side) && self.text(&folder.join("HEAD"), side)?.is_none_or(|text| is_ref(&text)))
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
            if old != new {
                moved.push((name, old, new));
            }
        }
        // All stashes but the last are only in its log.
        let log = folder.join("logs/refs/stash");
        if self.before.contains_key(&log) {
            let (old, new) =
                (self.text(&log, Side::Before)?.unwrap_or_default(), self.text(&log, Side::After)?.unwrap_or_default());
            let kept: BTreeSet<_> = new.lines().filter_map(|line| line.split(' ').nth(1)).collect();
            let stashes = old.lines().rev().filter_map(|line| line.split(' ').nth(1)).enumerate().skip(1);
            let dropped = stashes.filter(|(_, id)| id.len() <= MAX_VALUE && !kept.contains(id));
            moved.extend(dropped.map(|(place, id)| (format!("stash@{{{place}}}"), Some(id.to_owned()), None)));
        }
        // An old value matters more than a new ref.
        moved.sort_by_key(|(_, old, _)| old.is_none());
        moved.truncate(MAX_REFS);
        Ok(moved)
    }

    /// Whether the branch that is checked out has gone, or a commit that a ref named.
    fn has_lost_history(&mut self, folder: &Path, files: &[Difference], moved: &[RefValues]) -> Result<bool> {
        let has_lost_objects = files.iter().any(is_lost_object);
        if !has_lost_objects && moved.iter().all(|(_, _, new)| new.is_some()) {
            return Ok(false);
        }
        let head = self.value(folder, "HEAD", Side::Before)?.unwrap_or_default();
        if moved.iter().any(|(name, _, new)| *name == head && new.is_none()) && moved.iter().all(|it| it.0 != "HEAD") {
            return Ok(true);
        }
        let tips = [self.value(folder, &head, Side::Before)?, Some(head)]
            .into_iter()
            .chain(moved.iter().map(|it| it.1.clone()));
        let present = has_lost_objects.then(|| self.objects_in(folder));
        Ok(present.is_some_and(|present| {
            tips.flatten().filter_map(|tip| objects::parse_id(&tip)).any(|id| !present.has(&id))
        }))
    }

    fn objects_in(&self, folder: &Path) -> Objects {
        Objects::open(&self.store.place.top.join(folder).join("objects"))
    }

    /// The files that git would not have left so, and the others.
    fn part_damage(&mut self, folder: &Path, files: Vec<Difference>) -> Result<(Vec<Difference>, Vec<Difference>)> {
        // Git removes objects when it has packed them anew, which another look may have seen already.
        let has_new_pack =
            files.iter().any(|it| it.before.is_none() && it.path.extension().is_some_and(|it| it == "pack"));
        let (present, mut spoilt, mut used) = (OnceCell::new(), Vec::new(), Vec::new());
        for file in files {
            let name = file.path.strip_prefix(folder).unwrap_or(&file.path);
            let is_spoilt = match file.after.as_ref().map(|node| &node.body) {
                _ if file.before.is_none() => false,
                Some(_) if is_lost_object(&file) => true,
                None if is_lost_object(&file) && !has_new_pack => {
                    let kept = objects::name_of(&file.path).map(|name| objects::folder(&self.store.place).join(name));
                    let present = present.get_or_init(|| self.objects_in(folder));
                    kept.and_then(|it| objects::some_ids_in(&it))
                        .is_none_or(|ids| !ids.iter().all(|id| present.has(id)))
                }
                None => name == "index",
                Some(Body::File(id)) if name == "index" => !objects::ends_with_its_checksum(&self.store.content(id)?),
                Some(Body::File(id)) if name == "packed-refs" || name.starts_with("refs") => {
                    let text = String::from_utf8_lossy(&self.store.content(id)?).into_owned();
                    (text.is_empty() && name != "packed-refs")
                        || !text.lines().all(|line| is_ref(line) || line.starts_with(['#', '^']))
                }
                Some(_) => false,
            };
            if is_spoilt { &mut spoilt } else { &mut used }.push(file);
        }
        // Lost objects need their folders.
        let above: BTreeSet<_> =
            spoilt.iter().flat_map(|file| file.path.ancestors().skip(1)).map(Path::to_owned).collect();
        spoilt.extend(used.extract_if(.., |file| file.after.is_none() && above.contains(&file.path)));
        Ok((spoilt, used))
    }
}
