//! Two real folders, with the guest's own code behind a stream that can be cut, and that can lie.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, ErrorKind, Result};
use cofferdam_guest::copies;
use cofferdam_os::feed::ChangeFeed;
use cofferdam_protocol::sync::{Item, ProcessOrder, Reply, Request, Stat, What};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::mirror::Mirror;
use super::passes::synchronise;
use super::policy::{Admission, Arrival, Entry, Hold, Ignoring, Sharing, SyncPolicy};
use super::remote::Remote;
use super::run::{Direction, SyncContext};

mod databases;
mod git;

type Lie = Box<dyn FnMut(&mut Item)>;

#[derive(Default)]
struct Stream {
    copies: copies::Copies,
    folder: PathBuf,
    replies: VecDeque<Reply>,
    /// Messages until the cut.
    left: Option<usize>,
    lie: Option<Lie>,
    is_busy: bool,
    orders: Vec<ProcessOrder>,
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

impl Remote for Stream {
    fn has_processes(&self) -> bool {
        self.is_busy
    }

    fn order(&mut self, order: ProcessOrder) {
        self.orders.push(order);
    }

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

/// Lets everything cross but what has `ignored` in its name, or ends in `-wal`.
#[derive(Default)]
struct Open {
    /// By id, which is the index. None once it is discarded.
    finds: Vec<Option<(PathBuf, Vec<u8>)>>,
    held: Vec<PathBuf>,
    not_pushed: Vec<PathBuf>,
}

impl Open {
    fn has_kept(&self, wanted: &str) -> bool {
        self.finds.iter().flatten().any(|(_, content)| mark(content) == wanted)
    }

    /// Each find's name, and its content.
    fn quarantine(&self) -> Vec<(&str, &str)> {
        let finds = self.finds.iter().flatten();
        finds
            .map(|(path, content)| {
                (path.file_name().unwrap().to_str().unwrap(), str::from_utf8(content).unwrap_or("binary"))
            })
            .collect()
    }
}

impl SyncPolicy for Open {
    fn look_again(&mut self) {}

    fn sharing(&mut self, entry: Entry<'_>) -> Sharing {
        let name = entry.path.file_name().unwrap().to_string_lossy();
        match entry.ignoring {
            Ignoring::AsGitSays if name.contains("ignored") || name.ends_with("-wal") => Sharing::Ignored,
            Ignoring::UnlessTracked => Sharing::Ignored,
            _ => Sharing::Shared,
        }
    }

    fn is_protected(&self, _: &Path) -> bool {
        false
    }

    fn admit(&mut self, _: &Path, _: Option<&Stat>, _: Arrival<'_>) -> Result<Admission> {
        Ok(Admission::Granted)
    }

    fn admit_move(&mut self, _: &Path, _: &Path) -> Result<Admission> {
        Ok(Admission::Granted)
    }

    fn hold_back(&mut self, hold: Hold<'_>, arrival: Arrival<'_>) -> Result<Option<String>> {
        self.held.push(hold.path.to_owned());
        let content = match arrival.stat.map(|stat| &stat.what) {
            Some(What::Link(text)) => text.as_encoded_bytes().to_vec(),
            Some(What::File) => arrival.pieces.flat_map(Result::unwrap).collect(),
            Some(What::Folder) | None => return Ok(None),
        };
        if let Some(earlier) = hold.supersedes {
            self.discard(hold.path, earlier);
        }
        self.finds.push(Some((hold.path.to_owned(), content)));
        Ok(Some((self.finds.len() - 1).to_string()))
    }

    fn discard(&mut self, _: &Path, find: &str) {
        self.finds[find.parse::<usize>().unwrap()] = None;
    }

    fn stays_inside(&mut self, _: &Path) {}

    fn not_pulled(&mut self, path: &Path, _: Option<&Stat>, why: &str) {
        assert!(why.contains("waits for another file"), "{}: {why}", path.display());
        self.held.push(path.to_owned());
    }

    fn not_pushed(&mut self, path: &Path, _: &str) {
        self.not_pushed.push(path.to_owned());
    }
}

struct World {
    root: TempDir,
    mirror: Mirror,
    stream: Stream,
    policy: Open,
}

impl World {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        ["host", "copy", "outside"].iter().for_each(|name| fs::create_dir(root.path().join(name)).unwrap());
        let mirror = Mirror::new(&root.path().join("host"), false, None, ChangeFeed::private()).unwrap();
        let stream = Stream { folder: root.path().join("copy"), ..Stream::default() };
        Self { root, mirror, stream, policy: Open::default() }
    }

    fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    fn write(&self, path: &str, content: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    fn synchronise(&mut self, direction: Direction) -> Result<()> {
        let mut context = SyncContext::new(&mut self.stream, &mut self.policy, self.root.path(), direction);
        synchronise(&mut self.mirror, &mut context)?;
        context.finish()
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_else(|_| "absent".to_owned())
    }

    fn replace_sandbox(&mut self) {
        fs::remove_dir_all(self.path("copy")).and_then(|()| fs::create_dir(self.path("copy"))).unwrap();
        self.mirror = Mirror::new(&self.path("host"), false, None, ChangeFeed::private()).unwrap();
        self.stream = Stream { folder: self.path("copy"), ..Stream::default() };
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
    Edit { is_on_host: bool, kind: u8, path: String, other: String },
    Synchronise { is_both: bool, cut: Option<usize> },
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    const PATH: &str = "[abc](/[ab]){0,2}";
    let edit = (any::<bool>(), 0..10u8, PATH, PATH).prop_map(|(is_on_host, kind, path, other)| Step::Edit {
        is_on_host,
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
        let mut common = world.tree("host");
        for (number, step) in steps.into_iter().chain([Step::Synchronise { is_both: true, cut: None }]).enumerate() {
            let (is_both, cut) = match step {
                Step::Edit { is_on_host, kind, path, other } => {
                    edit(&world.path(if is_on_host { "host" } else { "copy" }), kind, (&path, &other), &format!("m{number:03}"));
                    continue;
                }
                Step::Synchronise { is_both, cut } => (is_both, cut),
            };
            let (host, copy) = (world.tree("host"), world.tree("copy"));
            world.stream.left = cut;
            world.policy.held.clear();
            let result = world.synchronise(if is_both { Direction::Both } else { Direction::Out });
            let (now, marks) = (world.tree("host"), world.marks("host"));
            for (path, version) in host.iter().filter(|(_, (text, _))| text != "/") {
                // What the host has written stays, and so does what the copy has left alone.
                if common.get(path) != Some(version) || copy.get(path) == Some(version) {
                    prop_assert_eq!(now.get(path), Some(version), "{}", path.display());
                }
                // A file that the copy has only moved is at one of its paths.
                let is_moved = copy.values().any(|(text, _)| *text == version.0);
                prop_assert!(!is_moved || !copy.iter().any(|(at, it)| it.0 == version.0 && common.get(at) != Some(it))
                    || marks.contains(&version.0) || world.policy.has_kept(&version.0));
            }
            prop_assert!(world.policy.not_pushed.is_empty());
            if result.is_err() {
                prop_assert_eq!(result.unwrap_err().kind(), ErrorKind::Lost);
                world.replace_sandbox();
                prop_assert_eq!(&world.tree("host"), &now);
            } else if is_both {
                for (path, (text, _)) in copy.iter().filter(|(path, version)| common.get(*path) != Some(version) && version.0 != "/") {
                    prop_assert!(now.get(path).is_some_and(|it| it.0 == *text) || world.policy.has_kept(text), "{}", path.display());
                }
                if host == common {
                    prop_assert_eq!((&now, &world.policy.held), (&copy, &Vec::new()));
                }
            } else {
                prop_assert_eq!(&now, &host);
                let copy_now = world.tree("copy");
                common.retain(|path, _| now.contains_key(path) || copy_now.contains_key(path) || !copy.contains_key(path));
                for path in now.keys().chain(common.clone().keys()).filter(|path| now.get(*path) == copy_now.get(*path)) {
                    match now.get(path) {
                        Some(version) => common.insert(path.clone(), version.clone()),
                        None => common.remove(path),
                    };
                }
                continue;
            }
            prop_assert_eq!(&world.tree("copy"), &now);
            common = now;
        }
    }
}

#[test]
fn what_is_ignored_stays_and_keeps_only_the_hosts_folder() {
    let mut world = World::new();
    ["host/a/file", "host/a/ignored", "host/b/file"].iter().for_each(|path| world.write(path, "x"));
    world.synchronise(Direction::Out).unwrap();
    world.write("copy/b/ignored/deep", "y");
    world.synchronise(Direction::Both).unwrap();
    assert!(!world.path("copy/a/ignored").exists() && !world.path("host/b/ignored").exists());

    ["copy/a", "host/b"].iter().for_each(|path| fs::remove_dir_all(world.path(path)).unwrap());
    world.synchronise(Direction::Both).unwrap();
    assert_eq!(world.tree("host").into_keys().collect::<Vec<_>>(), ["a", "a/ignored"].map(PathBuf::from));
    assert_eq!(world.tree("copy").into_keys().collect::<Vec<_>>(), [PathBuf::from("a")]);
}

#[test]
fn a_write_through_another_name_comes_back() {
    let mut world = World::new();
    world.write("host/a/file", "old");
    world.synchronise(Direction::Both).and_then(|()| world.synchronise(Direction::Both)).unwrap();
    fs::hard_link(world.path("copy/a/file"), world.path("copy/other")).unwrap();
    world.write("copy/other", "new");
    world.synchronise(Direction::Both).unwrap();
    assert_eq!(fs::read_to_string(world.path("host/a/file")).unwrap(), "new");
}

#[test]
fn a_change_that_the_guest_has_heard_of_is_still_told() {
    let mut world = World::new();
    world.synchronise(Direction::Both).unwrap();
    assert!(world.stream.copies.are_unchanged());
    world.write("copy/new", "theirs");
    assert!(!world.stream.copies.are_unchanged());
    world.synchronise(Direction::Both).unwrap();
    assert_eq!(world.marks("host"), ["theirs".to_owned()].into());
}

#[test]
fn gits_lock_on_the_host_is_respected() {
    let mut world = World::new();
    world.write("host/.git/HEAD", "old");
    world.synchronise(Direction::Out).unwrap();
    world.write("host/.git/HEAD.lock", "gits");
    world.write("copy/.git/HEAD", "new");
    assert!(world.synchronise(Direction::Both).unwrap_err().to_string().contains("git holds its lock"));
    assert_eq!(world.marks("host"), ["gits", "old"].map(String::from).into());
    fs::remove_file(world.path("host/.git/HEAD.lock")).unwrap();
    world.synchronise(Direction::Both).unwrap();
    assert_eq!(world.marks("host"), ["new".to_owned()].into());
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
        symlink("../outside", world.path("host/link")).unwrap();
        world.synchronise(Direction::Out).unwrap();
        world.write("copy/new", "theirs");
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
                fs::remove_file(world.path("copy/link")).unwrap();
                world.write("copy/link/secret", "theirs");
                (renaming("new"), false)
            }
            14 => {
                let beyond = |item: &mut Item| *item = Item::Changed("link/../../outside".into());
                (Box::new(beyond) as Box<_>, false)
            }
            _ => break,
        };
        let before = world.tree("host");
        world.stream.lie = Some(lie);
        let result = world.synchronise(Direction::Both);
        assert_eq!(result.is_err(), is_refused, "{number}: {result:?}");
        assert_eq!(world.tree("host") == before, is_refused || number == 14, "{number}");
        assert_eq!(world.marks("outside"), ["mine".to_owned()].into(), "{number}");
        assert_eq!(fs::read_dir(world.root.path()).unwrap().count(), 3, "{number}");
    }
}

#[test]
fn ignored_files_follow_a_renamed_folder_and_no_other() {
    let mut world = World::new();
    for path in ["a/file", "a/ignored", "a/inner/ignored/deep", "b/file", "b/ignored", "gone/old", "gone/ignored"] {
        world.write(&format!("host/{path}"), path);
    }
    world.synchronise(Direction::Both).unwrap();
    fs::rename(world.path("copy/b"), world.path("copy/c")).unwrap();
    fs::rename(world.path("copy/a"), world.path("copy/b")).unwrap();
    // The new folder may get the old one's inode.
    fs::remove_dir_all(world.path("copy/gone")).unwrap();
    world.write("copy/other/new", "new");
    world.synchronise(Direction::Both).unwrap();
    let found = ["b/ignored", "b/inner/ignored/deep", "c/ignored", "gone/ignored", "other/ignored"];
    assert_eq!(
        found.map(|path| world.read(&format!("host/{path}"))),
        ["a/ignored", "a/inner/ignored/deep", "b/ignored", "gone/ignored", "absent"]
    );
    assert!(!world.path("host/a").exists() && world.policy.held.is_empty());
}

#[test]
fn only_a_version_that_grew_out_of_another_takes_its_place_in_quarantine() {
    let mut world = World::new();
    world.write("host/log", "start");
    world.synchronise(Direction::Both).unwrap();
    world.stream.is_busy = true;
    for round in 1..=3 {
        world.write("host/log", &format!("user {round}"));
        world.write("copy/log", &format!("{} job", world.read("copy/log")));
        world.synchronise(Direction::Both).unwrap();
    }
    assert_eq!(world.policy.quarantine(), [("log", "start job job job")]);

    world.stream.is_busy = false;
    world.synchronise(Direction::Out).unwrap();
    assert_eq!(world.read("copy/log"), "user 3");
    world.write("host/log", "user 4");
    world.write("copy/log", "unrelated");
    world.synchronise(Direction::Both).unwrap();
    assert_eq!(world.policy.quarantine(), [("log", "start job job job"), ("log", "unrelated")]);
}

#[test]
fn only_a_busy_sandbox_with_changes_is_paused_and_it_is_always_resumed() {
    let mut world = World::new();
    world.write("copy/idle", "x");
    world.synchronise(Direction::Both).unwrap();
    world.stream.is_busy = true;
    world.write("host/hosts", "x");
    world.synchronise(Direction::Out).unwrap();
    assert_eq!(world.stream.orders, []);
    for cut in 0.. {
        let mut world = World::new();
        world.write("copy/busy", "x");
        world.stream.is_busy = true;
        world.stream.left = Some(cut);
        let result = world.synchronise(Direction::Both);
        let orders = &world.stream.orders;
        assert!((orders.is_empty() && result.is_err()) || *orders == [ProcessOrder::Pause, ProcessOrder::Resume]);
        if result.is_ok() {
            assert_eq!(world.read("host/busy"), "x");
            break;
        }
    }
}

#[test]
fn a_file_that_is_too_large_keeps_back_only_deletions() {
    let mut world = World::new();
    for name in ["edited", "moved", "removed"] {
        world.write(&format!("host/{name}"), name);
    }
    world.synchronise(Direction::Both).unwrap();
    File::create(world.path("copy/huge")).unwrap().set_len(100 << 30).unwrap();
    world.write("copy/edited", "anew");
    fs::rename(world.path("copy/moved"), world.path("copy/there")).unwrap();
    fs::remove_file(world.path("copy/removed")).unwrap();
    assert!(world.synchronise(Direction::Both).unwrap_err().to_string().contains("huge"));
    let on_host =
        |world: &World| ["edited", "moved", "there", "removed"].map(|name| world.read(&format!("host/{name}")));
    assert_eq!(on_host(&world), ["anew", "absent", "moved", "removed"]);

    fs::remove_file(world.path("copy/huge")).unwrap();
    world.synchronise(Direction::Both).unwrap();
    assert_eq!(on_host(&world), ["anew", "absent", "moved", "absent"]);
}
