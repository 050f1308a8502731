//! The user's own files are never changed, lost, or moved without evidence.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use serde_json::Value;

use crate::support::{Fixture, Running};

cases![
    commands_act_on_the_folder_that_has_the_name_now[Namespaces],
    commands_act_on_a_disk_mounted_over_the_project[Mounts],
    idle_job_is_not_blamed[Namespaces],
    read_only_command_is_not_blamed[Namespaces, Tool("git")],
    long_command_is_not_blamed_for_a_pull_or_a_denial[Namespaces, Tool("git")],
    quarantine_gives_back_all_that_it_took[Namespaces],
    quarantine_on_another_disk_is_whole_or_not_at_all[Mounts, OneTarget],
    work_beside_the_project_is_refused[Namespaces, Tool("git")],
    work_beside_a_project_in_the_home_folder_is_not_lost[Namespaces, Tool("git")],
];

pub fn quarantined(t: &Fixture) -> Vec<Value> {
    t.cofferdam(["quarantine", "list"]).json(0).as_array().unwrap().clone()
}

fn restore(t: &Fixture, find: &Value) -> crate::support::Call {
    t.cofferdam(["quarantine", "restore", find["id"].as_str().unwrap()])
}

/// A command that runs until `finish` is called.
struct Long(Running);

impl Long {
    fn start(call: impl FnOnce(&str) -> crate::support::Call) -> Self {
        let mut running = call("echo started; read line").spawn();
        running.expect("started");
        Self(running)
    }

    #[track_caller]
    fn finish_without_blame(mut self) {
        self.0.send("\n");
        let output = self.0.finish().exited(0);
        assert!(!output.stderr.contains("quarantine"), "{output}");
    }
}

fn commands_act_on_the_folder_that_has_the_name_now(t: &Fixture) {
    t.write("file", "work");
    t.start();
    t.exec("test -e file").ok();
    let backup = t.root.join("backup");
    t.host(r#"mv "$P" "$B" && cp -a "$B" "$P""#).env("P", &t.project).env("B", &backup).dir(&t.root).ok();

    t.exec("rm file").ok();
    assert_eq!((t.exists("file"), t.read(backup.join("file")).as_str()), (false, "work"));
}

struct Disk(std::path::PathBuf);

impl Disk {
    fn at(point: std::path::PathBuf, options: &str) -> Self {
        assert!(
            Command::new("mount").args(["-t", "tmpfs", "-o", options, "none"]).arg(&point).status().unwrap().success()
        );
        Self(point)
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

fn commands_act_on_a_disk_mounted_over_the_project(t: &Fixture) {
    t.write("file", "below");
    t.start();
    let disk = Disk::at(t.project.clone(), &format!("uid={},gid={},mode=755", t.uid, t.gid));
    t.write("file", "above");

    // A rootless engine may live among the mounts that there were when it first ran, and must then refuse.
    let output = t.exec("rm file").output();
    assert_eq!((output.code, t.exists("file")), if output.code == 0 { (0, false) } else { (125, true) }, "{output}");
    assert!(output.code == 0 || t.target.is_rootless_engine(), "{output}");
    t.stop();
    drop(disk);
    assert_eq!(t.read("file"), "below");
}

fn idle_job_is_not_blamed(t: &Fixture) {
    let job = t.job();
    t.exec(job.to_string()).args(["--detach"]).ok();
    job.wait_for_start();
    t.exec("true").ok();
    t.write(".claude/settings.json", "{\"hooks\": {}}");

    let output = t.exec("true").exits(0);
    assert!(!output.stderr.contains("quarantine"), "{output}");
    t.exec("echo x >.claude/settings.json").protected();
}

fn read_only_command_is_not_blamed(t: &Fixture) {
    let long = Long::start(|script| t.run(script).args(["--read-only"]));
    t.host("git init -q && git config alias.hello '!echo hello'").ok();
    t.script(".git/hooks/pre-commit", "true");
    let config = t.read(".git/config");
    long.finish_without_blame();

    assert!(t.exists(".git/hooks/pre-commit"));
    assert_eq!(t.read(".git/config"), config);
}

fn long_command_is_not_blamed_for_a_pull_or_a_denial(t: &Fixture) {
    let origin = t.repository(t.root.join("origin"));
    t.host(r#"git clone -q "$FROM" ."#).env("FROM", &origin).ok();
    t.write(origin.join(".claude/settings.json"), "{\"hooks\": {}}");
    t.host("git add -A && git commit -qm settings").dir(&origin).ok();
    t.write("secret", "secret");

    let long = Long::start(|script| t.exec(script));
    t.host("git pull -q && git sparse-checkout set .claude").ok();
    t.write(".cofferdam/config.toml", "version = 1\nforbid = [\"secret\"]\n");
    long.finish_without_blame();

    assert!(t.exists(".claude/settings.json"));
    assert_eq!(t.host("git sparse-checkout list").ok(), ".claude\n");
    t.exec("cat secret").forbidden();
}

const PLANT: &str = r#"mkdir -p .claude/deep && cd .claude && head -c 300000 /dev/zero >deep/big && ln -s deep link \
    && echo odd >"$(printf 'n\377')" && chmod 751 deep deep/big && touch -d 2001-02-03 deep/big deep"#;

#[track_caller]
fn expect_whole(folder: &std::path::Path) {
    for path in ["deep", "deep/big"].map(|name| folder.join(name)) {
        let found = path.metadata().unwrap();
        assert!(found.mode() & 0o777 == 0o751 && found.mtime() < 1_000_000_000, "{path:?}: {found:?}");
    }
    assert_eq!(fs::read(folder.join("link/big")).unwrap().len(), 300_000);
    assert_eq!(fs::read(folder.join(OsStr::from_bytes(b"n\xff"))).unwrap(), b"odd\n");
}

fn quarantine_gives_back_all_that_it_took(t: &Fixture) {
    let project =
        t.mkdir(t.root.join(if t.target.is_engine() { OsStr::new("it's") } else { OsStr::from_bytes(b"it's \xfe") }));
    t.exec(PLANT).dir(&project).exits(0).says("cofferdam quarantine restore");
    let [find] = &quarantined(t)[..] else { panic!("expected one find") };
    assert_eq!(t.cofferdam(["quarantine", "list", "-C", "."]).json(0), serde_json::json!([]));

    t.write(project.join(".claude"), "the user's");
    restore(t, find).refused("exists");
    restore(t, find).args(["--force"]).ok();
    expect_whole(&project.join(".claude"));
    t.exec("test -e .claude/link").dir(&project).ok();

    let [displaced] = &quarantined(t)[..] else { panic!("expected one find") };
    assert_eq!(t.read(displaced["kept"].as_str().unwrap()), "the user's");
    t.cofferdam(["quarantine", "delete", displaced["id"].as_str().unwrap()]).ok();
    restore(t, displaced).refused("nothing in quarantine");
}

fn quarantine_on_another_disk_is_whole_or_not_at_all(t: &Fixture) {
    t.run("true").ok();
    let folder = t.mkdir(t.state().join("quarantine"));
    let owner = format!("uid={},gid={},mode=700", t.uid, t.gid);

    let roomy = Disk::at(folder.clone(), &format!("{owner},size=1m"));
    t.run(PLANT).exits(0).says("quarantine");
    assert_eq!(t.list("."), [""; 0]);
    let [find] = &t.list(&folder)[..] else { panic!("expected one find") };
    expect_whole(&folder.join(find).join("files/.claude"));
    restore(t, &quarantined(t)[0]).ok();
    expect_whole(&t.path(".claude"));
    drop(roomy);

    // What the user has restored would be welcome again.
    fs::remove_dir_all(t.path(".claude")).unwrap();
    fs::remove_file(t.state().join("shared/restored")).unwrap();
    let _full = Disk::at(folder.clone(), &format!("{owner},size=100k"));
    let output = t.run(PLANT).exits(0).says("No space left");
    assert_eq!(t.list(&folder), [""; 0]);
    let [aside] = &t.list(".")[..] else { panic!("expected one folder") };
    assert!(aside != ".claude" && output.stderr.contains(aside.as_str()), "{output}");
    expect_whole(&t.path(aside));
}

fn work_beside_the_project_is_refused(t: &Fixture) {
    let project = t.repository(t.home.join("src/project"));
    let add = |name: &str| t.exec(format!("git worktree add -q ../{name}")).dir(&project);
    add("first").exits(128).says("--allow-write");

    add("second").opt("--allow-write", "..").ok();
    assert_eq!(t.read(t.home.join("src/second/tracked")), "first\n");
}

fn work_beside_a_project_in_the_home_folder_is_not_lost(t: &Fixture) {
    let project = t.repository(t.home.join("mine"));
    t.exec("git worktree add -q ../beside && echo work >../beside/new").dir(&project).exits(125).says("--allow-write");
    t.cofferdam(["stop"]).dir(&project).ok();

    restore(t, &quarantined(t)[0]).ok();
    assert_eq!(t.read(t.home.join("beside/new")), "work\n");
    t.host("git status").dir(t.home.join("beside")).ok();
}
