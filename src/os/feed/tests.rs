use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::event_log::CAPACITY;
use super::{ChangeFeed, Topic};
use crate::folder::OpenFolder;
use crate::walk::Unlisted;

struct World {
    feeds: TempDir,
    top: TempDir,
}

impl World {
    fn new() -> Self {
        Self { feeds: tempfile::tempdir().unwrap(), top: tempfile::tempdir().unwrap() }
    }

    /// A subscriber that calls the top folder `name`.
    fn subscribe(&self, name: &str, topic: Topic) -> ChangeFeed {
        let mut feed = ChangeFeed::shared(self.feeds.path(), self.top.path(), topic);
        let top = Unlisted::of(OpenFolder::at(self.top.path()).unwrap()).unwrap();
        assert!(!feed.watch(&top, Path::new(name)));
        assert!(feed.watch(&top, Path::new(name)));
        feed
    }

    fn write(&self, name: &str) {
        fs::write(self.top.path().join(name), "text").unwrap();
    }

    /// Each has a claim and a socket.
    fn queues(&self) -> usize {
        fs::read_dir(self.feeds.path()).unwrap().count() / 2
    }
}

fn paths(names: &[&str]) -> Option<BTreeSet<PathBuf>> {
    Some(names.iter().map(PathBuf::from).collect())
}

#[test]
fn each_subscriber_hears_every_change_once_through_one_queue() {
    let world = World::new();
    let mut first = world.subscribe("a", Topic::AllChanges);
    let mut second = world.subscribe("b", Topic::AllChanges);
    assert_eq!(world.queues(), 1);
    assert!(second.is_quiet());

    world.write("one");
    assert_eq!(first.take(), paths(&["a/one"]));
    assert!(first.is_quiet() && !second.is_quiet());
    world.write("two");
    assert_eq!(second.take(), paths(&["b/one", "b/two"]));
    assert_eq!(first.take(), paths(&["a/two"]));
    assert_eq!(first.take(), paths(&[]));
}

#[test]
fn a_feed_outlasts_its_first_subscriber_and_leaves_nothing_after_its_last() {
    let world = World::new();
    let first = world.subscribe("", Topic::AllChanges);
    let second = world.subscribe("", Topic::AllChanges);
    drop(first);
    let mut third = world.subscribe("", Topic::AllChanges);
    assert_eq!(world.queues(), 1);
    drop(second);
    world.write("file");
    assert_eq!(third.take(), paths(&["file"]));
    drop(third);
    assert_eq!(fs::read_dir(world.feeds.path()).unwrap().count(), 0);
}

#[test]
fn a_subscriber_that_falls_behind_the_log_is_told_to_scan() {
    let world = World::new();
    let mut busy = world.subscribe("", Topic::AllChanges);
    let mut idle = world.subscribe("", Topic::AllChanges);
    let name = "n".repeat(250);
    // Each write makes at least two events with this name.
    for _ in 0..CAPACITY / 500 {
        world.write(&name);
        assert_eq!(busy.take(), paths(&[&name]));
    }
    assert_eq!(idle.take(), None);
    world.write("file");
    assert_eq!(idle.take(), paths(&["file"]));
}

#[test]
fn a_feed_of_new_names_leaves_out_writes() {
    let world = World::new();
    world.write("old");
    let mut names = world.subscribe("", Topic::NewNames);
    let mut all = world.subscribe("", Topic::AllChanges);
    world.write("old");
    world.write("new");
    assert_eq!(names.take(), paths(&["new"]));
    assert_eq!(all.take(), paths(&["new", "old"]));
}

#[test]
fn a_feed_is_deaf_while_others_claim_the_whole_budget() {
    let world = World::new();
    let other = world.feeds.path().join("other.claim");
    fs::write(&other, super::budget::total().to_le_bytes()).unwrap();
    let held = fs::File::open(&other).unwrap();
    held.lock().unwrap();

    let mut feed = ChangeFeed::shared(world.feeds.path(), world.top.path(), Topic::AllChanges);
    feed.watch(&Unlisted::of(OpenFolder::at(world.top.path()).unwrap()).unwrap(), Path::new(""));
    assert!(feed.is_deaf());
    assert_eq!(feed.take(), None);

    drop(held);
    assert_eq!(world.subscribe("", Topic::AllChanges).take(), paths(&[]));
}
