//! A database and its side files. The test's policy ignores `*-wal`, as many projects do.

use std::fs::{self, File};
use std::path::Path;

use cofferdam_os::write::open_files::is_in_use;

use super::{Direction, World};

const FILES: [&str; 3] = ["app.db", "app.db-journal", "app.db-wal"];

fn with_database() -> World {
    let mut world = World::new();
    world.write("host/app.db", "main 1");
    world.write("host/app.db-wal", "wal 1");
    world.synchronise(Direction::Both).unwrap();
    world
}

fn files(world: &World, side: &str) -> [String; 3] {
    FILES.map(|name| world.read(&format!("{side}/{name}")))
}

/// None on a system that does not show who has a file open.
fn open_for_writing(path: &Path) -> Option<File> {
    let file = File::options().write(true).open(path).unwrap();
    let is_shown = is_in_use(path).unwrap();
    assert!(is_shown || std::env::consts::OS != "linux");
    is_shown.then_some(file)
}

/// A process that another test is starting shares our descriptors for a moment.
fn until_closed(file: &Path) {
    while is_in_use(file).unwrap() {
        std::thread::yield_now();
    }
}

#[test]
fn side_files_cross_with_their_database_and_only_with_it() {
    let mut world = with_database();
    assert_eq!(files(&world, "copy"), ["main 1", "absent", "wal 1"]);
    fs::remove_file(world.path("copy/app.db-wal")).unwrap();
    world.write("copy/app.db", "main 2");
    world.write("copy/app.db-journal", "journal");
    world.synchronise(Direction::Both).unwrap();
    assert_eq!(files(&world, "host"), ["main 2", "journal", "absent"]);

    world.write("copy/data", "x");
    world.write("copy/data-wal", "x");
    world.write("copy/lone-wal", "x");
    world.synchronise(Direction::Both).unwrap();
    assert_eq!([world.read("host/data-wal"), world.read("host/lone-wal")], ["x", "absent"]);
}

#[test]
fn changes_to_different_files_of_one_database_conflict() {
    let mut world = with_database();
    world.write("host/app.db", "main 2");
    world.write("copy/app.db-wal", "wal 2");
    world.synchronise(Direction::Out).unwrap();
    assert_eq!(files(&world, "copy"), ["main 1", "absent", "wal 2"]);
    world.synchronise(Direction::Both).unwrap();
    assert_eq!(files(&world, "host"), ["main 2", "absent", "wal 1"]);
    assert_eq!(files(&world, "copy"), files(&world, "host"));
    assert_eq!(world.policy.quarantine(), [("app.db", "main 1"), ("app.db-wal", "wal 2")]);
}

#[test]
fn a_database_that_is_open_on_the_host_comes_back_once_it_is_closed() {
    let mut world = with_database();
    let Some(open) = open_for_writing(&world.path("host/app.db")) else { return };
    world.write("copy/app.db-wal", "wal 2");
    world.synchronise(Direction::Both).unwrap();
    assert_eq!(files(&world, "host"), ["main 1", "absent", "wal 1"]);
    assert_eq!(world.policy.quarantine(), [("app.db", "main 1"), ("app.db-wal", "wal 2")]);
    drop(open);
    until_closed(&world.path("host/app.db"));
    world.synchronise(Direction::Last).unwrap();
    assert_eq!(files(&world, "host"), ["main 1", "absent", "wal 2"]);
    assert_eq!(world.policy.quarantine(), []);
}

#[test]
fn a_database_that_is_open_in_the_copy_is_not_replaced() {
    let mut world = with_database();
    let Some(open) = open_for_writing(&world.path("copy/app.db")) else { return };
    world.write("host/app.db-wal", "wal 2");
    world.synchronise(Direction::Both).unwrap();
    assert_eq!(files(&world, "copy"), ["main 1", "absent", "wal 1"]);
    assert!(world.policy.not_pushed.contains(&world.path("host/app.db")));
    drop(open);
    until_closed(&world.path("copy/app.db"));
    world.synchronise(Direction::Out).unwrap();
    assert_eq!(files(&world, "copy"), ["main 1", "absent", "wal 2"]);
}
