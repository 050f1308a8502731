//! Two real folders, with the guest's own code behind a stream that can be cut, and that can lie.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, ErrorKind, Result};
use cofferdam_guest::copies;
use cofferdam_os::feed::ChangeFeed;
use cofferdam_protocol::sync::{Item, Reply, Request, Stat, What};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::far::Far;
use super::mirror::Means;
use super::model::{Direction, Mirror};
use super::terms::{Admission, Arrival, Standing, Terms};

type Lie = Box<dyn FnMut(&mut Item)>;

#[derive(Default)]
struct Stream {
    copies: copies::Copies,
    folder: PathBuf,
    replies: VecDeque<Reply>,
    /// Messages until the cut.
    left: Option<usize>,
    lie: Option<Lie>,
}

impl Stream {
    fn pass(&mut self) -> Result<()> {
        match &mut self.left {
            Some(0) => Err(Error::new(ErrorKind::Lost, "cut")),
            left => {
                *left = left.map(|left| left - 1);
                Ok(())
            }
        }
    }
}

impl Far for Stream {
    fn send(&mut self, _: &Path, request: Request) -> Result<()> {
        self.pass()?;
        self.replies.push_back(self.copies.answer(&self.folder, request).unwrap());
        Ok(())
    }

    fn receive(&mut self) -> Result<Reply> {
        self.pass()?;
        let mut reply = self.replies.pop_front().unwrap();
        self.lie.iter_mut().for_each(|lie| reply.items.iter_mut().for_each(&mut *lie));
        Ok(reply)
    }
}

/// Lets everything cross but what is named `ignored`.
#[derive(Default)]
struct Open {
    kept: Vec<String>,
    held: Vec<PathBuf>,
}

impl Terms for Open {
    fn look_again(&mut self) {}

    fn standing(&mut self, path: &Path, _: bool, _: bool, _: Option<&Stat>) -> Standing {
        if path.ends_with("ignored") { Standing::Ignored } else { Standing::Shared }
    }

    fn is_protected(&self, _: &Path) -> bool {
        false
    }

    fn admit(&mut self, _: &Path, _: Option<&Stat>, _: Arrival<'_>) -> Result<Admission> {
        Ok(Admission::Granted)
    }

    fn hold_back(&mut self, path: &Path, _: &str, arrival: Arrival<'_>) -> Result<()> {
        self.held.push(path.to_owned());
        self.kept.push(match arrival.stat {
            Some(Stat { what: What::Link(text), .. }) => text.to_string_lossy().into_owned(),
            _ => mark(&arrival.pieces.flat_map(Result::unwrap).collect::<Vec<_>>()),
        });
        Ok(())
    }

    fn stays_inside(&mut self, _: &Path) {}

    fn left_out(&mut self, path: &Path, _: bool, why: &str) {
        panic!("{}: {why}", path.display());
    }
}

struct World {
    root: TempDir,
    mirror: Mirror,
    stream: Stream,
    terms: Open,
}

impl World {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        ["near", "far", "outside"].iter().for_each(|name| fs::create_dir(root.path().join(name)).unwrap());
        let mirror = Mirror::new(&root.path().join("near"), false, None, ChangeFeed::private()).unwrap();
        let stream = Stream { folder: root.path().join("far"), ..Stream::default() };
        Self { root, mirror, stream, terms: Open::default() }
    }

    fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    fn write(&self, path: &str, content: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    fn synchronise(&mut self, direction: Direction) -> Result<()> {
        let (far, terms) = (&mut self.stream, &mut self.terms);
        self.mirror.synchronise(&mut Means { far, terms, scratch: self.root.path(), direction })
    }

    fn replace_sandbox(&mut self) {
        fs::remove_dir_all(self.path("far")).and_then(|()| fs::create_dir(self.path("far"))).unwrap();
        self.mirror = Mirror::new(&self.path("near"), false, None, ChangeFeed::private()).unwrap();
        self.stream = Stream { folder: self.path("far"), ..Stream::default() };
        self.synchronise(Direction::Out).unwrap();
    }

    /// Each path with its mark, and its mode.
    fn tree(&self, side: &str) -> BTreeMap<PathBuf, (String, u32)> {
        let (mut tree, mut folders) = (BTreeMap::new(), vec![self.path(side)]);
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                let found = path.symlink_metadata().unwrap();
                let text = match found.file_type() {
                    kind if kind.is_symlink() => path.read_link().unwrap().to_string_lossy().into_owned(),
                    kind if kind.is_dir() => "/".to_owned(),
                    _ => mark(&fs::read(&path).unwrap()),
                };
                tree.insert(path.strip_prefix(self.path(side)).unwrap().to_owned(), (text, found.permissions().mode()));
                folders.extend(found.is_dir().then_some(path));
            }
        }
        tree
    }

    fn marks(&self, side: &str) -> BTreeSet<String> {
        self.tree(side).into_values().map(|(text, _)| text).filter(|text| text != "/").collect()
    }
}

/// A file is its mark, any number of dots, and its mark again, so that half of one is plain to see.
fn mark(content: &[u8]) -> String {
    let text = str::from_utf8(content).unwrap();
    let (start, end) = (text.split('.').next().unwrap(), text.rsplit('.').next().unwrap());
    assert_eq!(start, end, "a half-written file");
    start.to_owned()
}

#[derive(Clone, Debug)]
enum Step {
    Edit { is_near: bool, kind: u8, path: String, other: String },
    Synchronise { is_both: bool, cut: Option<usize> },
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    const PATH: &str = "[abc](/[ab]){0,2}";
    let edit = (any::<bool>(), 0..10u8, PATH, PATH).prop_map(|(is_near, kind, path, other)| Step::Edit {
        is_near,
        kind,
        path,
        other,
    });
    let synchronise = (prop::bool::weighted(0.7), prop::option::weighted(0.25, 0..14usize));
    let synchronise = synchronise.prop_map(|(is_both, cut)| Step::Synchronise { is_both, cut });
    prop::collection::vec(prop_oneof![4 => edit, 1 => synchronise], 1..60)
}

/// One that cannot be made, such as a move into itself, is none.
fn edit(top: &Path, kind: u8, (path, other): (&str, &str), mark: &str) {
    let (path, other) = (top.join(path), top.join(other));
    let _ = path.parent().map(fs::create_dir_all);
    let _ = match kind {
        _ if path.is_symlink() && kind < 5 => Ok(()),
        0..=2 => fs::write(path, format!("{mark}.{mark}")),
        3 => fs::write(path, format!("{mark}{}{mark}", ".".repeat(600_000))),
        4 => fs::set_permissions(path, fs::Permissions::from_mode(0o750)),
        5 => fs::create_dir(path),
        6 => symlink(mark, path),
        7 => fs::rename(path, other),
        _ => fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)),
    };
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn edits_on_both_sides_and_cuts_lose_nothing(steps in steps()) {
        let mut world = World::new();
        // Each side as it was after the last whole synchronisation.
        let mut common = world.tree("near");
        for (number, step) in steps.into_iter().chain([Step::Synchronise { is_both: true, cut: None }]).enumerate() {
            let (is_both, cut) = match step {
                Step::Edit { is_near, kind, path, other } => {
                    edit(&world.path(if is_near { "near" } else { "far" }), kind, (&path, &other), &format!("m{number:03}"));
                    continue;
                }
                Step::Synchronise { is_both, cut } => (is_both, cut),
            };
            let (near, far) = (world.tree("near"), world.tree("far"));
            (world.stream.left, world.terms) = (cut, Open::default());
            let result = world.synchronise(if is_both { Direction::Both } else { Direction::Out });
            let (now, marks) = (world.tree("near"), world.marks("near"));
            for (path, version) in near.iter().filter(|(_, (text, _))| text != "/") {
                // What the host has written stays, and so does what the copy has left alone.
                if common.get(path) != Some(version) || far.get(path) == Some(version) {
                    prop_assert_eq!(now.get(path), Some(version), "{}", path.display());
                }
                // A file that the copy has only moved is at one of its paths.
                let is_moved = far.values().any(|(text, _)| *text == version.0);
                prop_assert!(!is_moved || !far.iter().any(|(at, it)| it.0 == version.0 && common.get(at) != Some(it))
                    || marks.contains(&version.0) || world.terms.kept.contains(&version.0));
            }
            if result.is_err() {
                prop_assert_eq!(result.unwrap_err().kind(), ErrorKind::Lost);
                world.replace_sandbox();
                prop_assert_eq!(&world.tree("near"), &now);
            } else if is_both {
                for (path, (text, _)) in far.iter().filter(|(path, version)| common.get(*path) != Some(version) && version.0 != "/") {
                    prop_assert!(now.get(path).is_some_and(|it| it.0 == *text) || world.terms.kept.contains(text), "{}", path.display());
                }
                if near == common {
                    prop_assert_eq!((&now, &world.terms.held), (&far, &Vec::new()));
                }
            } else {
                prop_assert_eq!(&now, &near);
                let copy = world.tree("far");
                common.retain(|path, _| now.contains_key(path) || copy.contains_key(path) || !far.contains_key(path));
                for path in now.keys().chain(common.clone().keys()).filter(|path| now.get(*path) == copy.get(*path)) {
                    match now.get(path) {
                        Some(version) => common.insert(path.clone(), version.clone()),
                        None => common.remove(path),
                    };
                }
                continue;
            }
            prop_assert_eq!(&world.tree("far"), &now);
            common = now;
        }
    }
}

#[test]
fn what_is_ignored_stays_and_keeps_only_the_hosts_folder() {
    let mut world = World::new();
    ["near/a/file", "near/a/ignored", "near/b/file"].iter().for_each(|path| world.write(path, "x"));
    world.synchronise(Direction::Out).unwrap();
    world.write("far/b/ignored/deep", "y");
    world.synchronise(Direction::Both).unwrap();
    assert!(!world.path("far/a/ignored").exists() && !world.path("near/b/ignored").exists());

    ["far/a", "near/b"].iter().for_each(|path| fs::remove_dir_all(world.path(path)).unwrap());
    world.synchronise(Direction::Both).unwrap();
    assert_eq!(world.tree("near").into_keys().collect::<Vec<_>>(), ["a", "a/ignored"].map(PathBuf::from));
    assert_eq!(world.tree("far").into_keys().collect::<Vec<_>>(), [PathBuf::from("a")]);
}

#[test]
fn a_write_through_another_name_comes_back() {
    let mut world = World::new();
    world.write("near/a/file", "old");
    world.synchronise(Direction::Both).and_then(|()| world.synchronise(Direction::Both)).unwrap();
    fs::hard_link(world.path("far/a/file"), world.path("far/other")).unwrap();
    world.write("far/other", "new");
    world.synchronise(Direction::Both).unwrap();
    assert_eq!(fs::read_to_string(world.path("near/a/file")).unwrap(), "new");
}

#[test]
fn a_change_that_the_guest_has_heard_of_is_still_told() {
    let mut world = World::new();
    world.synchronise(Direction::Both).unwrap();
    assert!(world.stream.copies.are_unchanged());
    world.write("far/new", "theirs");
    assert!(!world.stream.copies.are_unchanged());
    world.synchronise(Direction::Both).unwrap();
    assert_eq!(world.marks("near"), ["theirs".to_owned()].into());
}

#[test]
fn gits_lock_on_the_host_is_respected() {
    let mut world = World::new();
    world.write("near/.git/HEAD", "old");
    world.synchronise(Direction::Out).unwrap();
    world.write("near/.git/HEAD.lock", "gits");
    world.write("far/.git/HEAD", "new");
    assert!(world.synchronise(Direction::Both).unwrap_err().to_string().contains("git holds its lock"));
    assert_eq!(world.marks("near"), ["gits", "old"].map(String::from).into());
    fs::remove_file(world.path("near/.git/HEAD.lock")).unwrap();
    world.synchronise(Direction::Both).unwrap();
    assert_eq!(world.marks("near"), ["new".to_owned()].into());
}

#[test]
fn a_hostile_guest_changes_nothing_outside_the_project() {
    fn renaming(to: impl Into<std::ffi::OsString>) -> Box<dyn FnMut(&mut Item)> {
        let to = to.into();
        Box::new(move |item| match item {
            Item::Entry(name, _) if name == "new" => *name = to.clone(),
            _ => {}
        })
    }
    fn restating(change: impl Fn(&mut Stat) + 'static) -> Box<dyn FnMut(&mut Item)> {
        Box::new(move |item| match item {
            Item::Entry(_, stat) | Item::End(Ok(Some(stat))) if stat.is_file() => change(stat),
            _ => {}
        })
    }
    for number in 0.. {
        let mut world = World::new();
        world.write("outside/secret", "mine");
        symlink("../outside", world.path("near/link")).unwrap();
        world.synchronise(Direction::Out).unwrap();
        world.write("far/new", "theirs");
        let (lie, is_refused) = match number {
            0 => (renaming("new"), false),
            1 => (renaming(".."), true),
            2 => (renaming("new/../../outside/secret"), true),
            3 => (renaming(world.path("outside/secret")), true),
            4 => (renaming("link/secret"), true),
            5 => (renaming("link"), true),
            6 => (renaming("new\0"), true),
            7 => (renaming("n".repeat(256)), true),
            8 => (restating(|stat| stat.mode = 0o4755), true),
            9 => (restating(|stat| stat.stamp.size = u64::MAX), true),
            10 => (restating(|stat| stat.stamp.size += 1), true),
            11 => (restating(|stat| stat.what = What::Link("l".repeat(5000).into())), true),
            12 => (restating(|stat| stat.stamp.modified = i64::MIN), false),
            13 => {
                // The host's link becomes a folder, in which a file is written.
                fs::remove_file(world.path("far/link")).unwrap();
                world.write("far/link/secret", "theirs");
                (renaming("new"), false)
            }
            14 => {
                let beyond = |item: &mut Item| *item = Item::Changed("link/../../outside".into());
                (Box::new(beyond) as Box<_>, false)
            }
            _ => break,
        };
        let before = world.tree("near");
        world.stream.lie = Some(lie);
        let result = world.synchronise(Direction::Both);
        assert_eq!(result.is_err(), is_refused, "{number}: {result:?}");
        assert_eq!(world.tree("near") == before, is_refused || number == 14, "{number}");
        assert_eq!(world.marks("outside"), ["mine".to_owned()].into(), "{number}");
        assert_eq!(fs::read_dir(world.root.path()).unwrap().count(), 3, "{number}");
    }
}
