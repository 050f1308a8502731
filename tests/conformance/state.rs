//! The state folder: what damage to its files may and may not stop, the lists of commits, and the clean-up.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::faults::kill_holder;
use crate::git_helper::{COMMIT_OWN, expect_stopped, two_versions};
use crate::own_files::quarantined;
use crate::support::{Fixture, tree};
use crate::undo::listed;

cases![
    damage_to_any_file_gives_the_whole_answer_or_an_error[Slow, Provider("linux")],
    damaged_dead_session_is_reported_once[Provider("linux")],
    damaged_audit_log_is_named[Provider("linux")],
    damaged_saved_hosts_are_reported_once[Provider("linux")],
    damaged_quarantine_record_stops_no_other_item[Provider("linux")],
    commit_from_a_sandbox_is_known_in_every_clone[Provider("linux"), Tool("git")],
    damaged_list_of_commits_fails_closed[Provider("linux"), Tool("git")],
    prune_keeps_only_what_a_deleted_project_could_need[Provider("linux")],
];

/// The folder that the state folder has for the fixture's project.
pub fn project_folder(t: &Fixture) -> PathBuf {
    t.state().join("projects").join(cofferdam_base::state::project_key(&t.project))
}

#[derive(Clone, Copy, Debug)]
enum Damage {
    Emptied,
    Halved,
    LastByteCut,
    Zeroed,
    Garbled,
}

impl Damage {
    const ALL: [Self; 5] = [Self::Emptied, Self::Halved, Self::LastByteCut, Self::Zeroed, Self::Garbled];

    fn apply_to(self, file: &Path) {
        let mut bytes = fs::read(file).unwrap();
        let length = bytes.len();
        match self {
            Self::Emptied => bytes.clear(),
            Self::Halved => bytes.truncate(length / 2),
            Self::LastByteCut => bytes.truncate(length - 1),
            Self::Zeroed => bytes.fill(0),
            Self::Garbled => bytes[length / 2] ^= 1,
        }
        fs::write(file, bytes).unwrap();
    }
}

/// The files under `top` that have any content.
fn files_in(top: &Path) -> Vec<PathBuf> {
    let all = tree::read(top).into_iter().filter(|(_, item)| !item.bytes.is_empty());
    all.map(|(name, _)| top.join(name)).filter(|path| path.symlink_metadata().unwrap().is_file()).collect()
}

fn damage_to_any_file_gives_the_whole_answer_or_an_error(t: &Fixture) {
    t.write("file", "0\n");
    for number in 1..=3 {
        t.run(format!("echo {number} > file")).args(["--track"]).ok();
    }
    let whole = t.cofferdam(["changes"]).json(0);
    assert_eq!(whole.as_array().unwrap().len(), 3);
    let copy =
        |from: &Path, to: &Path| t.host(r#"rm -rf "$TO" && cp -a "$FROM" "$TO""#).env("FROM", from).env("TO", to);
    let sound = t.root.join("sound");
    copy(&project_folder(t), &sound).ok();

    let mut errors = 0;
    for file in files_in(&project_folder(t)) {
        for damage in Damage::ALL {
            let context = format!("{} {damage:?}", file.display());
            damage.apply_to(&file);
            let output = t.cofferdam(["changes", "--json"]).output();
            if output.code == 125 {
                errors += 1;
            } else {
                assert_eq!(output.json(), whole, "{context}");
            }

            let first = t.run("echo 4 > file").args(["--track"]).exits(0);
            assert!(first.stderr.matches("damaged:").count() <= 1, "{context}: {first}");
            let second = t.run("echo 5 > file").args(["--track", "--json"]).exits(0);
            assert_eq!(listed(&second.json()), ["modified file"], "{context}");
            assert_eq!(second.json()["notices"], json!([]), "{context}");
            copy(&sound, &project_folder(t)).ok();
        }
    }
    assert!(errors >= 2 * Damage::ALL.len(), "the log and the history are both needed");
}

fn damaged_dead_session_is_reported_once(t: &Fixture) {
    let other = t.mkdir("../other");
    for (damage, is_project_known) in [(Damage::Halved, true), (Damage::Garbled, true), (Damage::Zeroed, false)] {
        let session = t.start();
        t.exec("true").ok();
        kill_holder(&session);
        let folder = t.state().join("sessions").join(&session.id);
        for name in t.list(&folder) {
            if name.ends_with(".watch") || (name == "record.json" && !is_project_known) {
                damage.apply_to(&folder.join(name));
            }
        }

        let reports_in =
            |project: &Path| t.run("true").dir(project).exits(0).stderr.matches("cannot be checked").count();
        let reports = [&other, &other, &t.project, &t.project].map(|project| reports_in(project));
        assert_eq!(reports, if is_project_known { [0, 0, 1, 0] } else { [1, 0, 0, 0] }, "{damage:?}");
        assert_eq!(t.session_folders(), [""; 0]);
    }
}

fn damaged_audit_log_is_named(t: &Fixture) {
    t.run("echo first").ok();
    assert_eq!(t.cofferdam(["log"]).exits(0).stderr, "");
    Damage::Halved.apply_to(&t.state().join("audit.jsonl"));
    t.cofferdam(["log"]).exits(0).says("1 damaged lines");
    t.run("echo second").ok();
    assert!(t.cofferdam(["log"]).exits(0).says("1 damaged lines").stdout.contains("echo second"));
}

fn damaged_saved_hosts_are_reported_once(t: &Fixture) {
    let access = || t.cofferdam(["why", "--host", "saved.test"]).json(0)["access"].take();
    t.cofferdam(["allow", "--save", "saved.test"]).ok();
    assert_eq!(access(), "allowed");
    Damage::Halved.apply_to(&project_folder(t).join("allowed.json"));

    t.run("true").dir(t.mkdir("../other")).ok();
    t.run("true").refused("is damaged");
    t.run("true").ok();
    assert_eq!(access(), "forbidden");
    t.cofferdam(["allow", "--save", "saved.test"]).ok();
    assert_eq!(access(), "allowed");
}

fn damaged_quarantine_record_stops_no_other_item(t: &Fixture) {
    t.run("echo first > .mcp.json; mkdir .claude; echo second > .claude/notes").exits(0).says("quarantine");
    let items = quarantined(t);
    let item = |name: &str| items.iter().find(|item| item["path"] == json!(t.path(name))).unwrap();
    let act = |action: &str, item: &Value| t.cofferdam(["quarantine", action, item["id"].as_str().unwrap()]);
    let kept = Path::new(item(".mcp.json")["kept"].as_str().unwrap());
    Damage::Zeroed.apply_to(&kept.parent().unwrap().with_file_name("record.json"));

    act("restore", item(".claude")).ok();
    assert_eq!(t.read(".claude/notes"), "second\n");
    t.cofferdam(["quarantine", "list"]).refused("is damaged");
    assert_eq!(quarantined(t)[0]["kept"], json!(kept));
    act("restore", item(".mcp.json")).refused("is not known").says("by hand");
    assert_eq!(t.read(kept), "first\n");
    act("delete", item(".mcp.json")).ok();
    assert_eq!(quarantined(t), [Value::Null; 0]);
}

/// Makes `../origin`, with a command's commit on the branch `own`, and makes the project a clone of it.
fn clone_with_a_commands_commit(t: &Fixture) -> PathBuf {
    two_versions(t);
    t.run(format!("{COMMIT_OWN} && git branch own $own")).ok();
    t.host("cd .. && mv project origin && git clone -q origin project").ok();
    t.host("git branch -q own origin/own && git branch -q topic origin/topic && git remote remove origin").ok();
    t.home.join("origin")
}

fn commit_from_a_sandbox_is_known_in_every_clone(t: &Fixture) {
    let origin = clone_with_a_commands_commit(t);
    expect_stopped(t, t.run("git switch own").fails());

    fs::remove_dir_all(origin).unwrap();
    t.cofferdam(["prune"]).ok();
    expect_stopped(t, t.run("git switch own").fails());
    t.run("git switch topic").ok();
}

fn damaged_list_of_commits_fails_closed(t: &Fixture) {
    let origin = clone_with_a_commands_commit(t);
    // The list learns of the rename with the next commit.
    t.run("git commit -q --allow-empty -m later").dir(&origin).ok();
    t.host("git worktree add -q --detach ../worktree main").dir(&origin).ok();
    let unrelated = t.mkdir("../unrelated");
    let history = "git init -q -b main && echo a > .mcp.json && git add -A && git commit -qm a \
                   && git switch -qc topic && echo b > .mcp.json && git commit -qam b && git switch -q main";
    t.host(history).dir(&unrelated).ok();
    let repositories = t.state().join("repositories");
    let [repository] = &t.list(&repositories)[..] else { panic!("one repository has a command's commits") };
    let list = repositories.join(repository).join("from-sandboxes");
    Damage::Zeroed.apply_to(&list);

    let first = t.run("git switch own").dir(&origin).fails().says("was damaged").says("delete that file");
    assert_eq!(first.stderr.matches("was damaged").count(), 1);
    for checkout in [&origin, &t.home.join("worktree"), &t.project] {
        for branch in ["own", "topic"] {
            let output = t.run(format!("git switch {branch}")).dir(checkout).fails().says("git was stopped");
            assert!(!output.stderr.contains("was damaged"), "{output}");
            assert_eq!(t.read(checkout.join(".claude/settings.json")), "old\n");
        }
    }
    t.run("git switch topic").dir(&unrelated).ok();

    fs::remove_dir_all(&origin).unwrap();
    expect_stopped(t, t.run("git switch own").fails());
    t.run("git switch main").dir(&unrelated).ok();

    fs::remove_file(list).unwrap();
    t.run("git switch topic").ok();
}

fn prune_keeps_only_what_a_deleted_project_could_need(t: &Fixture) {
    let projects = || t.list(t.state().join("projects")).len();
    let [idle, moved, with_hosts] = ["../idle", "../moved", "../with-hosts"].map(|name| t.mkdir(name));
    t.write("../moved/file", "the only copy");
    t.run("touch ~/.cache/package").args(["--track"]).opt("--allow-domain", "example.test").dir(&idle).ok();
    t.run("rm file").args(["--track"]).dir(&moved).ok();
    t.cofferdam(["allow", "--save", "saved.test"]).dir(&with_hosts).ok();
    t.run("true").ok();
    let old_guest = t.write(t.state().join("guests/0123456789abcdef"), "another build's");
    assert!(!t.cofferdam(["prune"]).ok().contains("deleted"));
    assert_eq!(projects(), 4);
    assert!(!old_guest.exists() && !t.list(t.state().join("guests")).is_empty());

    t.host("cd .. && rmdir idle with-hosts && mv moved elsewhere").ok();
    let report = t.cofferdam(["prune"]).ok();
    assert!(report.contains("the records of 1 deleted projects"), "{report}");
    assert!(report.contains("B in the journals of 1 deleted or moved projects"), "{report}");
    assert_eq!(projects(), 3);
    assert!(t.exists(t.state().join("shared/networked")), "a moved checkout may still have pushed");

    t.cofferdam(["undo"]).dir(t.home.join("elsewhere")).ok();
    assert_eq!(t.read("../elsewhere/file"), "the only copy");
    let why = t.cofferdam(["why", "--host", "saved.test"]).dir(t.mkdir(&with_hosts));
    assert_eq!(why.json(0)["access"], "allowed");
}
