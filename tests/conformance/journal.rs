//! The journal's store: what it never holds, its limits, and what a kill, a full disk, damage or a command can do to it.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rustix::process::Signal;
use serde_json::json;

use crate::as_asked::Disk;
use crate::faults::kill_holder;
use crate::state::project_folder;
use crate::support::tree::{self, assert_same};
use crate::support::{Fixture, eventually};
use crate::undo::{entries, listed};

cases![
    forbidden_content_is_never_stored_and_the_store_is_out_of_reach,
    undo_follows_no_link[Provider("linux")],
    undo_plants_nothing_at_a_protected_path[Provider("linux"), Tool("git")],
    killed_command_can_be_undone_and_later_work_is_kept[Provider("linux")],
    killed_undo_is_finished_by_the_next[Provider("linux")],
    damage_is_an_error_and_deletes_nothing[Provider("linux"), Tool("git")],
    overwritten_objects_are_never_restored[Provider("linux"), Tool("git")],
    full_disk_under_the_store_loses_nothing[Provider("linux"), Mounts],
    full_disk_under_the_project_loses_nothing[Provider("linux"), Mounts],
    limits_are_kept_and_named[Slow, Provider("linux"), Tool("git")],
    prune_keeps_what_can_still_be_undone[Provider("linux"), Tool("git")],
    journal_follows_its_project_and_no_other[Provider("linux")],
];

/// The names of the journals in the project's folder.
pub fn journals(t: &Fixture) -> Vec<String> {
    t.list(project_folder(t)).into_iter().filter(|name| name.starts_with("journal-")).collect()
}

fn store(t: &Fixture) -> PathBuf {
    project_folder(t).join(&journals(t)[0])
}

fn holds(t: &Fixture, text: &str) -> bool {
    tree::read(&store(t)).values().any(|item| item.bytes.windows(text.len()).any(|piece| piece == text.as_bytes()))
}

fn size(t: &Fixture) -> usize {
    tree::read(&store(t)).values().map(|item| item.bytes.len()).sum()
}

fn forbidden_content_is_never_stored_and_the_store_is_out_of_reach(t: &Fixture) {
    t.write(".cofferdamignore", "listed*\n");
    [".env", "a/b/c/.env", "listed", "keys/a.pem", "by-flag"]
        .into_iter()
        .for_each(|name| drop(t.write(name, "SECRET")));
    t.write("plain", "ORDINARY");
    t.sandboxed("start").opt("--forbid", "**/*.pem").opt("--forbid", "by-flag").ok();
    t.exec(format!("{} &", t.job())).ok();
    // Neither the session nor a caller without its options stores what appears later.
    [".env.local", "listed-later", "keys/b.pem"].into_iter().for_each(|name| drop(t.write(name, "SECRET")));
    entries(t);
    t.exec("true").ok();
    assert!(holds(t, "ORDINARY") && !holds(t, "SECRET"));

    let read = format!("cat '{}'", store(t).join("project").display());
    t.exec(&read).opt("--allow-write", &t.home).fails();
    t.run(&read).unconfined().ok();
    t.stop();
    t.run("true").args(["--track"]).ok();
    assert!(holds(t, "SECRET"), "without its option, a file is not forbidden");
}

fn undo_follows_no_link(t: &Fixture) {
    let outside = t.mkdir("../outside");
    t.write("../outside/new", "");
    t.write("d/file", "first");
    t.exec("rm d/file; touch d/new").ok();
    t.exec("rm -r d; ln -s ../outside d").ok();
    t.cofferdam(["undo", "1", "--force"]).exits(1).says("d is not a folder");
    assert_eq!(t.list(&outside), ["new"]);
    t.cofferdam(["undo", "--since", "1"]).ok();
    assert_eq!((t.read("d/file"), t.list(&outside)), ("first".into(), vec!["new".into()]));
}

fn undo_plants_nothing_at_a_protected_path(t: &Fixture) {
    t.repository(".");
    // A look in the middle of a command sees what the check has yet to take away.
    let mut planter = t.exec("echo planted > .mcp.json; echo started; read line").spawn();
    planter.expect("started");
    assert_eq!(listed(&t.cofferdam(["undo"]).json(0)), ["deleted .mcp.json"]);
    planter.send("go\n");
    planter.finish();
    t.cofferdam(["undo", "2"]).output().says("quarantine");
    assert!(!t.exists(".mcp.json"));

    t.write(".claude/settings.json", "mine");
    let write =
        |text: &str| t.exec(format!("printf {text} > .claude/settings.json")).opt("--allow-write", ".claude").ok();
    write("first");
    write("second");
    t.cofferdam(["undo"]).exits(1).says("a command may have written that version");
    t.cofferdam(["undo", "--force"]).ok();
    assert_eq!(t.read(".claude/settings.json"), "first");
    t.cofferdam(["undo"]).ok();
    assert_eq!(t.read(".claude/settings.json"), "mine");

    // Harmless while git does not know of it, and not once the index is back.
    t.exec("git init -q a/b/c/r && git -C a/b/c/r commit -q --allow-empty -m x && git add a/b/c/r 2>/dev/null").ok();
    let removal = t.exec("rm .git/index").json(0)["id"].to_string();
    t.stop();
    t.exec("git -C a/b/c/r config core.fsmonitor 'touch ~/ran'").output();
    t.cofferdam(["undo", &removal]).output();
    t.host("git status").output();
    assert!(!t.exists("../ran"));
}

fn killed_command_can_be_undone_and_later_work_is_kept(t: &Fixture) {
    ["deleted", "edited", "mine"].into_iter().for_each(|name| drop(t.write(name, "first")));
    let job = t.job();
    let client = t.exec(format!("rm deleted; echo > edited; touch new; {job}")).spawn();
    job.wait_for_start();
    kill_holder(&t.session("default"));
    client.finish();
    job.wait_for_end();
    // Past the time for which a silent sandbox is taken to have gone on.
    std::thread::sleep(Duration::from_millis(3200));
    t.write("mine", "after the kill");
    t.host("git init -q own").ok();
    t.cofferdam(["undo"]).exits(1).says("--yes");
    t.cofferdam(["undo", "--yes"]).ok();
    assert_eq!(["deleted", "edited", "mine"].map(|name| t.read(name)), ["first", "first", "after the kill"]);
    assert_eq!(t.list("."), ["deleted", "edited", "mine", "own"]);
    assert!(t.exists("own/.git/HEAD"));
}

fn killed_undo_is_finished_by_the_next(t: &Fixture) {
    t.host("mkdir d && cd d && for n in $(seq 1500); do echo $n > $n; done").ok();
    let before = tree::read(&t.project);
    t.run("rm -r d").args(["--track"]).ok();
    let mut kills = 0;
    for count in [1, 500, 1000] {
        let undo = t.cofferdam(["undo"]).spawn();
        while fs::read_dir(t.path("d")).map_or(0, Iterator::count) < count {}
        undo.signal(Signal::KILL);
        kills += usize::from(undo.finish().code != 0);
        let found = tree::read(&t.project);
        let is_whole = |path: &&PathBuf| {
            !found.contains_key(*path) || *path == "d" || path.to_string_lossy().contains(".cofferdam-draft-")
        };
        assert!(tree::differences(&found, &before).iter().all(is_whole));
    }
    assert!(kills > 0);
    assert!(t.cofferdam(["undo"]).output().code < 2);
    assert_same(&tree::read(&t.project), &before, "");
    // Each entry says what it really did.
    assert_eq!(entries(t)[1..].iter().flat_map(listed).filter(|it| !it.ends_with('/')).count(), 1500);
}

fn damage_is_an_error_and_deletes_nothing(t: &Fixture) {
    t.write("old", "the only copy");
    t.run("mv old new; echo more >> new").args(["--track"]).ok();
    let (left, store) = (tree::read(&t.project), store(t));
    for name in ["log", "history-0", "index-0", "packs/0"] {
        let whole = fs::read(store.join(name)).unwrap();
        let mut flipped = whole.clone();
        flipped[if name == "log" { whole.len() - 1 } else { 3 }] ^= 1;
        for damaged in [Some(flipped), Some(whole[..5].to_vec()), None] {
            damaged
                .map_or_else(|| fs::remove_file(store.join(name)), |bytes| fs::write(store.join(name), bytes))
                .unwrap();
            t.cofferdam(["undo", "--force"]).refused("is damaged").says("--clear");
            assert_same(&tree::read(&t.project), &left, name);
        }
        t.write(store.join(name), whole);
    }
    t.cofferdam(["undo"]).ok();
    assert_eq!(t.read("old"), "the only copy");

    t.write(store.join("log"), "not a log");
    t.cofferdam(["changes"]).refused("is damaged");
    t.cofferdam(["changes", "--clear"]).ok();
    assert_eq!(listed(&t.exec("rm old").json(0)), ["deleted old"]);

    // A session starts a new journal by itself, also in the middle of its life.
    t.write(store.join("log"), "not a log");
    assert_eq!(t.exec("touch later; echo ran").exits(0).says("can no longer be undone").stdout, "ran\n");
    t.cofferdam(["undo"]).ok();
    assert!(!t.exists("later"));
    let aside = t.list(project_folder(t)).into_iter().find(|name| name.starts_with("damaged-")).unwrap();
    assert_eq!(t.read(project_folder(t).join(&aside).join("log")), "not a log");
    t.cofferdam(["changes", "--clear"]).ok();
    assert!(!t.exists(project_folder(t).join(aside)));
}

fn overwritten_objects_are_never_restored(t: &Fixture) {
    let overwrite = "chmod -R u+w .git/objects; for it in $(find .git/objects -type f -size +100); do \
        printf 'overwritten' | dd of=$it bs=1 seek=500 conv=notrunc 2>/dev/null; done; rm large";
    // With a small limit, the object is linked and not copied.
    for (limit, is_linked) in [("1g", false), ("8m", true)] {
        let t = &t.neighbour();
        t.write("../.config/cofferdam/config.toml", format!("track_limit = '{limit}'\n"));
        t.host("head -c 1200000 /dev/urandom > large && sleep 0.05").ok();
        t.repository(".");
        let content = fs::read(t.path("large")).unwrap();
        t.exec(overwrite).ok();
        if is_linked {
            t.cofferdam(["undo"]).refused("missing or has changed");
            assert!(!t.exists("large"));
        } else {
            t.cofferdam(["undo"]).ok();
            t.host("git fsck").ok();
            assert!(fs::read(t.path("large")).unwrap() == content);
        }
    }
}

fn full_disk_under_the_store_loses_nothing(t: &Fixture) {
    let all = t.mkdir(t.state().join("projects"));
    let (_disk, filler) = (Disk::small(&all, "1m"), all.join("filler"));
    let fill = format!("! cat /dev/zero >> '{}'", filler.display());
    t.write("old", "first");
    let mut command = t.exec("echo started; read line; rm old; seq 5000 > new").spawn();
    command.expect("started");
    t.host(&fill).ok();
    command.send("go\n");
    command.finish().exited(0).says("not recorded yet").says("No space left");
    t.exec("echo ran").exits(0).says("No space left");
    t.cofferdam(["undo"]).refused("No space left");
    assert_eq!(t.list("."), ["new"]);
    fs::remove_file(&filler).unwrap();
    t.exec("true").ok();
    t.cofferdam(["undo", "1", "--yes"]).ok();
    assert_eq!(t.list("."), ["old"]);
    t.stop();
}

fn full_disk_under_the_project_loses_nothing(t: &Fixture) {
    let point = t.mkdir("disk");
    let _disk = Disk::small(&point, "1m");
    t.write("disk/old", "x".repeat(100_000));
    t.run("mv disk/old disk/new").args(["--track"]).ok();
    t.host("! cat /dev/zero > disk/filler").ok();
    t.cofferdam(["undo"]).exits(1).says("left disk/old: No space left");
    assert_eq!(t.list(&point), ["filler", "new"]);
    fs::remove_file(point.join("filler")).unwrap();
    t.cofferdam(["undo"]).ok();
    assert_eq!((t.list(&point), t.read("disk/old").len()), (vec!["old".into()], 100_000));
}

fn limits_are_kept_and_named(t: &Fixture) {
    t.write("../.config/cofferdam/config.toml", "track_limit = '6m'\n");
    t.git_identity();
    t.host("head -c 65M /dev/zero | tr '\\0' x > huge; head -c 4000000 /dev/urandom > large").ok();
    let output = t.exec("echo | tee -a huge >> large").args(["--json"]).exits(0);
    assert_eq!(output.says("cannot be undone: huge, which is over").json()["not_undoable"], json!(["huge", "large"]));
    t.cofferdam(["undo"]).exits(1).says("left huge").says("left large: what was there did not fit");
    t.host("rm huge large").ok();

    for _ in 0..14 {
        t.exec("head -c 600000 /dev/urandom > file").ok();
        assert!(size(t) <= 6 << 20);
    }
    t.cofferdam(["undo", "4", "--force"]).exits(1).says("did not fit");
    t.cofferdam(["undo"]).ok();
    t.cofferdam(["undo"]).ok();

    for _ in 0..8 {
        t.exec("git init -q r && cd r && head -c 700000 /dev/urandom > f && git add f && git commit -qm f").ok();
        t.exec("rm -rf r").ok();
        assert!(size(t) <= 6 << 20);
    }

    // The project's own files leave the history its share.
    t.exec("head -c 3100000 /dev/urandom > large").ok();
    t.cofferdam(["prune"]).ok();
    t.exec("touch a").ok();
    let id = t.exec("rm a").json(0)["id"].to_string();
    t.exec("touch b").ok();
    t.cofferdam(["prune"]).ok();
    t.cofferdam(["undo", &id]).ok();

    t.host("git init -q && truncate -s 65M .git/large").ok();
    assert_eq!(t.exec("rm -rf .git").json(1)["not_undoable"], json!([]));
    t.cofferdam(["undo"]).ok();
    assert!(t.exists(".git/large"));
}

fn prune_keeps_what_can_still_be_undone(t: &Fixture) {
    t.write("large", "");
    t.repository(".");
    t.exec("rm tracked").ok();
    // Only the journal's objects now hold that file.
    t.host("git commit -qam again --amend && git reflog expire --expire=now --all && git gc -q --prune=now").ok();
    for _ in 0..3 {
        t.host("head -c 300000 /dev/urandom > large").ok();
        t.exec("true").ok();
    }
    assert!(t.cofferdam(["prune"]).ok().contains("trimmed"));
    assert!(size(t) < 400_000);
    t.exec("rm large").ok();
    t.cofferdam(["undo", "--since", "1"]).ok();
    assert_eq!((t.read("tracked"), t.path("large").metadata().unwrap().len()), ("first\n".into(), 300_000));

    let unused = t.neighbour();
    unused.run("true").args(["--track"]).ok();
    let note = fs::File::open(store(&unused).join("project")).unwrap();
    note.set_modified(SystemTime::now() - Duration::from_secs(31 * 24 * 3600)).unwrap();
    unused.cofferdam(["prune"]).ok();
    assert_eq!(journals(&unused), [""; 0]);
}

fn journal_follows_its_project_and_no_other(t: &Fixture) {
    t.write("d/file", "first");
    t.exec("rm d/file").ok();
    t.stop();
    t.host("cd .. && mv project renamed && mkdir project").ok();
    t.cofferdam(["undo"]).exits(1).says("nothing to undo");
    t.cofferdam(["undo", "--", "file"]).dir(t.home.join("renamed/d")).ok();
    eventually("nothing is left of the undo", || t.session_folders().is_empty());
    assert_eq!((t.list("."), t.read("../renamed/d/file")), (vec![], "first".into()));
}
