//! Undo of what git could not restore: ignored files, large files and generated folders.

use std::os::unix::fs::MetadataExt;

use serde_json::json;

use crate::support::Fixture;
use crate::support::tree::{self, assert_same};
use crate::undo::{entries, listed};

cases![
    a_clean_is_undone_after_run[Tool("git")],
    large_files_are_held_and_a_write_in_place_is_named[Provider("linux")],
    holes_stay_holes[Provider("linux")],
    additions_to_generated_folders_go_to_quarantine[Provider("linux"), Tool("git")],
    settings_choose_the_generated_folders[Provider("linux"), Tool("git")],
    a_marker_that_a_command_adds_hides_nothing[Provider("linux")],
    other_version_control_comes_back_whole[Provider("linux")],
    generated_folders_take_no_watch[Provider("linux"), Tool("git")],
];

const LARGE: usize = 65 << 20;

fn project_with_packages(t: &Fixture) {
    t.write(".gitignore", "node_modules/\ndeps/\n*.db\nvendor/\n");
    t.write("node_modules/left/index.js", "original");
    t.write("local.db", "rows");
    t.repository(".");
}

fn a_clean_is_undone_after_run(t: &Fixture) {
    t.write(".gitignore", "*.db\nvendor/\n");
    t.write("local.db", "rows");
    t.write("vendor/notes", "mine");
    t.repository(".");
    let files = || ["local.db", "vendor/notes"].map(|name| t.exists(name));
    t.run("echo good > tracked").ok();
    t.run("git clean -qfdx").ok();
    if t.target.has_a_copy() {
        // Ignored files do not go into a copy.
        return assert_eq!(files(), [true, true]);
    }
    assert_eq!(files(), [false, false]);
    t.cofferdam(["undo", "--dry-run"]).exits(0);
    assert_eq!(files(), [false, false]);
    t.cofferdam(["undo"]).ok();
    assert_eq!(t.read("local.db") + &t.read("vendor/notes") + &t.read("tracked"), "rowsminegood\n");
}

fn large_files_are_held_and_a_write_in_place_is_named(t: &Fixture) {
    let content = vec![7; LARGE];
    t.write("model.bin", &content);
    for script in ["rm model.bin", "echo small > new; mv new model.bin"] {
        assert_eq!(t.exec(script).json(0)["not_undoable"], json!([]));
        t.cofferdam(["undo"]).ok();
        assert!(std::fs::read(t.path("model.bin")).unwrap() == content, "{script}");
    }
    t.exec("touch good").ok();
    t.exec("echo spoilt >> model.bin").exits(0).says("cannot be undone: model.bin");
    for _ in 0..2 {
        t.cofferdam(["undo"]).exits(1).says("left model.bin");
    }
    assert!(t.exists("good"));
}

fn holes_stay_holes(t: &Fixture) {
    t.host("echo start > disk.img && truncate -s 40M disk.img && echo end >> disk.img").ok();
    let before = tree::read(&t.project);
    t.exec("echo small > disk.img").ok();
    t.cofferdam(["undo"]).ok();
    assert_same(&tree::read(&t.project), &before, "");
    assert!(t.path("disk.img").metadata().unwrap().blocks() < 2048);
}

fn additions_to_generated_folders_go_to_quarantine(t: &Fixture) {
    project_with_packages(t);
    t.exec("mkdir node_modules/new; echo planted > node_modules/new/index.js").ok();
    let change = json!({ "path": "node_modules/", "change": "modified", "runs_on_host": true });
    assert_eq!(entries(t)[0]["changes"], json!([change]));
    t.write("node_modules/mine", "");
    t.cofferdam(["undo"]).exits(0).says("quarantine");
    assert_eq!(t.list("node_modules"), ["left", "mine"]);

    t.exec("echo edited >> node_modules/left/index.js").ok();
    t.cofferdam(["undo"]).exits(1).says("left node_modules/left/index.js");
    t.exec("rm -r node_modules local.db").ok();
    t.cofferdam(["undo"]).exits(0).says("node_modules/ lost files");
    assert_eq!(t.read("local.db"), "rows");
}

fn settings_choose_the_generated_folders(t: &Fixture) {
    project_with_packages(t);
    t.write("deps/file", "made by a tool");
    t.write("../.config/cofferdam/config.toml", "generated = ['deps']\ntrack_also = ['node_modules']\n");
    let result = t.exec("rm deps/file node_modules/left/index.js").json(0);
    assert_eq!(listed(&result), ["deleted node_modules/left/index.js"]);
    t.cofferdam(["undo"]).exits(0).says("deps/ lost files");
    assert_eq!((t.read("node_modules/left/index.js"), t.exists("deps/file")), ("original".into(), false));
}

fn a_marker_that_a_command_adds_hides_nothing(t: &Fixture) {
    t.write("data/results", "a week's work");
    t.run("touch data/CACHEDIR.TAG").ok();
    t.run("rm data/results").ok();
    t.cofferdam(["undo"]).ok();
    assert_eq!(t.read("data/results"), "a week's work");
}

fn other_version_control_comes_back_whole(t: &Fixture) {
    t.write(".hg/store/data", "one");
    t.write(".hg/dirstate", "one");
    t.exec("echo two | tee .hg/dirstate > .hg/store/data").ok();
    t.write(".hg/dirstate", "three");
    t.cofferdam(["undo"]).exits(1).says("left .hg: that repository has changed since");
    assert_eq!(t.read(".hg/store/data"), "two\n");
    t.write(".hg/dirstate", "two\n");
    t.cofferdam(["undo"]).ok();
    assert_eq!(t.read(".hg/store/data") + &t.read(".hg/dirstate"), "oneone");
}

fn generated_folders_take_no_watch(t: &Fixture) {
    project_with_packages(t);
    t.write("src/main.js", "");
    let holder = t.start().pid;
    for _ in 0..3 {
        t.exec("true").ok();
    }
    let infos = std::fs::read_dir(format!("/proc/{holder}/fdinfo")).unwrap().flatten();
    let watches: String = infos.filter_map(|info| std::fs::read_to_string(info.path()).ok()).collect();
    let is_watched = |folder| watches.contains(&format!(" ino:{:x} sdev", t.path(folder).metadata().unwrap().ino()));
    assert_eq!(["src", "node_modules", "node_modules/left"].map(is_watched), [true, false, false]);
}
