//! A write in the project reaches no file outside it through a hard link.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::as_asked::Disk;
use crate::support::{Call, Fixture};

cases![
    a_write_to_a_linked_file_stays_in_the_project[Everywhere, Namespaces],
    own_copies_keep_their_mode_and_time_and_are_nobodys_change[OneTarget],
    links_within_the_project_stay[OneTarget],
    packages_that_arrive_in_a_live_session_get_their_own_copies[OneTarget],
    a_large_project_is_searched_again_where_it_has_changed[OneTarget],
    a_local_clone_gets_its_own_objects[OneTarget, Tool("git")],
    the_journals_links_to_objects_stay[OneTarget, Tool("git")],
    a_read_only_command_copies_nothing[OneTarget],
    a_linked_file_that_is_being_written_is_refused[OneTarget, Namespaces],
    copies_that_would_fill_the_disk_are_refused[OneTarget, Mounts],
];

/// Makes `path` a hard link to a new file outside the project, and returns that file.
fn link_from_store(t: &Fixture, path: &str) -> PathBuf {
    let stored = t.write(t.home.join("store").join(path.replace('/', "-")), "original\n");
    t.mkdir(t.path(path).parent().unwrap());
    fs::hard_link(&stored, t.path(path)).unwrap();
    stored
}

fn names_of(t: &Fixture, path: &str) -> u64 {
    t.path(path).metadata().unwrap().nlink()
}

/// Appends to `path` through `call`, and expects that to show there and not in `stored`.
#[track_caller]
fn assert_edit_stays(t: &Fixture, call: fn(&Fixture, String) -> Call, path: &str, stored: &Path) {
    call(t, format!("echo edited >> {path}")).ok();
    assert_eq!(t.read(path), "original\nedited\n");
    assert_eq!(t.read(stored), "original\n", "{path}");
}

fn a_write_to_a_linked_file_stays_in_the_project(t: &Fixture) {
    let control = link_from_store(t, "control");
    t.host("echo edited >> control").ok();
    assert_eq!(t.read(control), "original\nedited\n");

    let paths = ["plain", "a/b/c/d/e/deep", "node_modules/dep/index.js", ".venv/lib/python3/site-packages/dep/main.py"];
    let stored = paths.map(|path| link_from_store(t, path));
    t.run(format!("for file in {}; do echo edited >> $file; done", paths.join(" "))).ok();
    for (path, stored) in paths.iter().zip(stored) {
        assert_eq!(t.read(path), "original\nedited\n");
        assert_eq!(t.read(stored), "original\n", "{path}");
    }
}

fn own_copies_keep_their_mode_and_time_and_are_nobodys_change(t: &Fixture) {
    let stored = link_from_store(t, "closed/tool");
    t.host("chmod 550 closed/tool && touch -t 200102030405 closed/tool && chmod 555 closed").ok();

    let result = t.exec("true").json(0);
    assert_eq!(result["changes"], serde_json::json!([]));
    let original = stored.metadata().unwrap();
    let copy = t.path("closed/tool").metadata().unwrap();
    assert_ne!(copy.ino(), original.ino());
    assert_eq!((copy.mode(), copy.uid(), copy.gid()), (original.mode(), original.uid(), original.gid()));
    assert_eq!(copy.modified().unwrap(), original.modified().unwrap());
    assert_eq!(t.path("closed").metadata().unwrap().mode() & 0o777, 0o555);
    assert_eq!(t.list("closed"), ["tool"]);
    t.host("chmod 755 closed").ok();
}

fn links_within_the_project_stay(t: &Fixture) {
    t.host("mkdir -p target/deps && echo built > target/deps/app && ln target/deps/app target/app").ok();
    let stored = link_from_store(t, "mixed");
    t.host("ln mixed mixed-too").ok();

    t.exec("echo again >> target/app && ln target/app third && echo edited >> mixed-too").ok();
    t.exec("true").ok();
    t.exec("rm third && ln target/app target/deps/other").ok();
    t.exec("true").ok();
    assert_eq!(t.read("target/deps/app"), "built\nagain\n");
    assert_eq!(names_of(t, "target/app"), 3);
    assert_eq!(t.read(stored), "original\n");
}

fn packages_that_arrive_in_a_live_session_get_their_own_copies(t: &Fixture) {
    t.mkdir("node_modules/.pnpm");
    t.mkdir("backend");
    t.exec("true").ok();
    for path in [
        "node_modules/first/index.js",
        "node_modules/.pnpm/dep@1/node_modules/dep/index.js",
        "node_modules/first/later.js",
        "backend/.venv/lib/python3/site-packages/dep/main.py",
        "backend/.venv/lib/python3/site-packages/single.py",
        "backend/plain",
    ] {
        let stored = link_from_store(t, path);
        assert_edit_stays(t, |t, script| t.exec(script), path, &stored);
    }
}

fn a_large_project_is_searched_again_where_it_has_changed(t: &Fixture) {
    t.write("source", "original\n");
    t.host("for i in $(seq 600); do mkdir -p node_modules/$i/lib && echo original > node_modules/$i/lib/file; done")
        .ok();
    t.run("true").ok();
    t.run("true").ok();
    let stored = link_from_store(t, "node_modules/300/lib/new");
    assert_edit_stays(t, |t, script| t.run(script), "node_modules/300/lib/new", &stored);

    // This changes no folder of the project.
    t.host("cp -al . ~/backup").ok();
    let path = "node_modules/500/lib/file";
    assert_edit_stays(t, |t, script| t.run(script), path, &t.home.join("backup").join(path));

    // In a live session, that package is past those which are watched.
    t.exec("true").ok();
    t.exec("true").ok();
    let stored = link_from_store(t, "node_modules/99/lib/upgraded");
    t.mkdir("node_modules/another");
    assert_edit_stays(t, |t, script| t.exec(script), "node_modules/99/lib/upgraded", &stored);
}

fn a_local_clone_gets_its_own_objects(t: &Fixture) {
    let origin = t.repository(t.home.join("origin"));
    t.host(format!("git clone -q --local {} .", origin.display())).ok();
    assert_ne!(t.host("find .git/objects -type f -links +1").ok(), "");

    t.run("for file in .git/objects/??/*; do chmod u+w $file && echo spoilt > $file; done").ok();
    t.host("git fsck --no-dangling").dir(origin).ok();
}

fn the_journals_links_to_objects_stay(t: &Fixture) {
    t.repository(".");
    t.host("head -c 3000000 /dev/urandom > large && git add large && git commit -qm large && rm large").ok();
    t.write(t.home.join(".config/cofferdam/config.toml"), "track_limit = \"8M\"\n");
    t.exec("true").ok();
    let linked = "find .git/objects -type f -links +1 -size +2M";
    assert_ne!(t.host(linked).ok(), "");
    t.run("true").ok();
    assert_ne!(t.host(linked).ok(), "");
}

fn a_read_only_command_copies_nothing(t: &Fixture) {
    link_from_store(t, "linked");
    t.run("cat linked").args(["--read-only"]).ok();
    assert_eq!(names_of(t, "linked"), 2);
    t.run("cat linked").ok();
    assert_eq!(names_of(t, "linked"), 1);
}

fn a_linked_file_that_is_being_written_is_refused(t: &Fixture) {
    let stored = link_from_store(t, "server.log");
    let writer = fs::File::options().append(true).open(t.path("server.log")).unwrap();
    t.exec("echo edited >> server.log").refused("a running program has it open").says("server.log");
    t.run("true").opt("--protect", "server.log").ok();
    drop(writer);
    assert_edit_stays(t, |t, script| t.exec(script), "server.log", &stored);
}

fn copies_that_would_fill_the_disk_are_refused(t: &Fixture) {
    let point = t.mkdir(t.root.join("disk"));
    let _disk = Disk::small(&point, "4m");
    t.host("mkdir project && head -c 3000000 /dev/zero > stored && ln stored project/linked").dir(&point).ok();
    let project = point.join("project");
    t.run("echo edited > linked").dir(&project).refused("would fill the disk");
    assert_eq!(t.list(&project), ["linked"]);

    t.host("echo original > stored").dir(&point).ok();
    t.run("echo edited > linked").dir(&project).ok();
    assert_eq!(t.read(point.join("stored")), "original\n");
}
