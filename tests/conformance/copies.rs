//! A sandbox with a copy of the project: what crosses, what is held back, and what a cut leaves.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Fixture, eventually, process, tree};

cases![
    changes_cross_in_both_directions[Everywhere, Synchronised],
    forbidden_files_never_arrive[Everywhere, Synchronised],
    a_tracked_forbidden_file_is_not_taken_for_deleted[Synchronised],
    work_beside_the_project_is_named[Synchronised],
    ignored_paths_stay_on_their_side_unless_fetched[Synchronised],
    a_conflict_keeps_the_hosts_version[Everywhere, Synchronised],
    protected_changes_come_back_only_if_git_could_make_them[Everywhere, Synchronised],
    a_commit_survives_a_status_on_the_host[Synchronised],
    a_linked_worktree_works[Synchronised],
    a_job_sees_edits_and_its_work_arrives[Synchronised],
    files_come_back_as_they_were_at_one_moment[Everywhere, Synchronised],
    a_pause_leaves_job_control_alone[Synchronised],
    a_named_shell_outlives_any_number_of_pauses[Synchronised],
    processes_end_before_the_last_copy[Everywhere, Synchronised],
    a_stop_saves_a_commands_own_sandbox[Synchronised],
    what_is_held_back_at_the_end_fails_the_call[Synchronised],
    a_stop_fails_if_the_sandbox_was_lost_with_a_job[Synchronised, Provider("docker")],
    every_command_that_ran_hears_of_what_was_held_back[Synchronised],
    a_job_has_one_version_of_a_file_in_quarantine[Synchronised],
    ignored_files_follow_their_folder_unless_they_are_forbidden[Synchronised],
    an_edit_after_a_kill_is_the_users[Synchronised],
    what_needs_a_mount_is_refused_by_name[Synchronised],
    the_images_files_at_the_projects_path_are_not_the_users[Synchronised, Provider("docker")],
];

fn quarantined(t: &Fixture) -> String {
    t.host(format!("find {}/quarantine -path '*/files/*' -type f -exec cat {{}} +", t.state().display())).ok()
}

fn changes_cross_in_both_directions(t: &Fixture) {
    const WORK: &str = "mkdir -p a/b empty && echo one >a/b/c && ln -s b/c a/link && mv old new && rm gone && chmod 755 tool &&
        rm -r folder && echo file >folder && head -c 700000 /dev/zero >large && touch \"$(printf 'odd \\377\\n name')\"";
    let outside = t.mkdir(t.root.join("outside"));
    for top in [&t.project, &outside] {
        ["old/file", "gone", "tool", "folder/file"].iter().for_each(|name| drop(t.write(top.join(name), name)));
    }
    t.exec(WORK).ok();
    t.host(WORK).dir(&outside).ok();
    tree::assert_same(&tree::read(&t.project), &tree::read(&outside), "after the command");

    t.host("rm -r a && mv new newer && echo two >folder").ok();
    assert_eq!(t.exec("ls -d [a-n]*; cat folder newer/file").ok(), "empty\nfolder\nlarge\nnewer\ntwo\nold/file");
    t.cofferdam(["undo", "--", "gone"]).ok();
    assert_eq!(t.exec("cat gone").ok(), "gone");
}

fn forbidden_files_never_arrive(t: &Fixture) {
    [".env", "key.pem", "shown"].iter().for_each(|name| drop(t.write(name, format!("secret of {name}\n"))));
    t.sandboxed("start").opt("--forbid", "**/*.pem").ok();
    let search = "grep -rh secret .; touch /tmp/same";
    assert_eq!(t.exec(search).ok(), "secret of shown\n");
    [".env.local", "a/.env", "a/b/new.pem"].iter().for_each(|name| drop(t.write(name, "secret\n")));
    assert_eq!(t.exec(format!("ls /tmp/same; {search}")).ok(), "/tmp/same\nsecret of shown\n");

    t.exec("echo theirs >.env").exits(125).says("forbidden");
    assert_eq!((t.read(".env"), quarantined(t)), ("secret of .env\n".into(), "theirs\n".into()));
    assert_eq!(t.run("cat .env").opt("--allow-read", ".env").ok(), "secret of .env\n");
}

fn a_tracked_forbidden_file_is_not_taken_for_deleted(t: &Fixture) {
    ["key", "vault/inner"].iter().for_each(|name| drop(t.write(name, "secret\n")));
    t.repository("");
    assert_eq!(t.exec("cat key vault/inner; touch /tmp/same").ok(), "secret\nsecret\n");
    t.write(".cofferdamignore", "key\nvault\n");
    for script in ["cat key", "cat vault/inner"] {
        assert!(t.exec(script).fails().stderr.contains("Permission denied"));
    }
    t.exec("echo more >>tracked; git commit -qam more; git add -A; git commit -qm all; true").ok();
    assert_eq!(t.host("git show HEAD:key HEAD:vault/inner").ok(), "secret\nsecret\n");
    t.exec("rm -f key; rmdir vault").exits(125).says("forbidden");
    assert_eq!(t.read("key") + &t.read("vault/inner"), "secret\nsecret\n");
}

fn work_beside_the_project_is_named(t: &Fixture) {
    t.exec("echo work >../beside; cat ../missing; true").exits(125).says("beside is outside the project");
    t.exec("mv ../beside .").ok();
    assert_eq!(t.read("beside"), "work\n");
}

fn ignored_paths_stay_on_their_side_unless_fetched(t: &Fixture) {
    t.write(".gitignore", "out\n*.log\n");
    t.write("out/hosts", "");
    t.write("kept.log", "");
    t.repository("");
    t.host("git add -f kept.log").ok();
    let build = "mkdir -p out new/cache && touch out/app out/junk new/cache/x new/y && echo cache >new/.gitignore";
    t.exec(format!("test -e kept.log && test ! -e out && {build}")).exits(0).says("--fetch");
    assert_eq!([t.list("out"), t.list("new")], [vec!["hosts"], vec![".gitignore", "y"]]);
    assert_eq!(t.exec("ls out; git add -f out/junk").ok(), "app\njunk\n");
    assert_eq!(t.list("out"), ["hosts", "junk"]);

    t.exec("true").opt("--fetch", "out/app").refused("without --fetch");
    t.run(format!("{build}; touch out/other")).opt("--fetch", "out/app").ok();
    assert_eq!(t.list("out"), ["app", "hosts", "junk"]);
}

fn a_conflict_keeps_the_hosts_version(t: &Fixture) {
    ["both", "removed"].iter().for_each(|name| drop(t.write(name, "first\n")));
    let mut command = t.exec("echo theirs >both; rm removed; echo alone >new; echo ready; read line").spawn();
    command.expect("ready");
    ["both", "removed"].iter().for_each(|name| drop(t.write(name, "mine\n")));
    command.send("\n");
    command.finish().exited(125).says("changed on the host too");
    assert_eq!(
        [t.read("both"), t.read("removed"), t.read("new"), quarantined(t)],
        ["mine\n", "mine\n", "alone\n", "theirs\n"]
    );
    assert_eq!(t.exec("cat both removed").ok(), "mine\nmine\n");
}

fn protected_changes_come_back_only_if_git_could_make_them(t: &Fixture) {
    t.write(".mcp.json", "first");
    t.repository("");
    t.host("git switch -qc other && printf second >.mcp.json && git commit -qam second && git switch -q main").ok();
    t.exec("git switch -q other").ok();
    t.host("git config user.name Host").ok();
    t.exec("git remote add origin https://example.com/x").ok();
    assert_eq!(t.read(".mcp.json") + &t.host("git remote; git status --short").ok(), "secondorigin\n");

    let before = t.read(".git/config");
    for attempt in [
        "git config core.fsmonitor evil",
        "echo evil >.git/hooks/pre-commit",
        "echo evil >.mcp.json; git commit -qam x",
    ] {
        assert_eq!(t.exec(attempt).json(125)["denials"][0]["kind"], json!("path"), "{attempt}");
    }
    assert_eq!(
        (t.read(".git/config"), t.read(".mcp.json"), t.exists(".git/hooks/pre-commit")),
        (before, "second".into(), false)
    );
    assert_eq!(t.exec("cat .mcp.json").ok(), "second");

    // What a job makes arrives while nothing runs, and is still not taken for the user's.
    t.exec("(sleep 1; mkdir .claude; echo evil >.claude/settings.json; touch done) >/dev/null 2>&1 &").ok();
    t.wait_for_file("done");
    eventually("it is in quarantine", || t.cofferdam(["quarantine", "list"]).ok().contains(".claude"));
    assert!(!t.exists(".claude/settings.json"));
}

fn a_commit_survives_a_status_on_the_host(t: &Fixture) {
    t.repository("");
    let mut command =
        t.exec("echo new >new && git add new && git commit -qm new && git gc -q; echo ready; read line").spawn();
    command.expect("ready");
    t.host("cp .git/index ../before; touch -d yesterday tracked; git status; ! cmp .git/index ../before").ok();
    command.send("\n");
    command.finish().exited(0);
    assert_eq!(t.host("git fsck && git status --short && git log --format=%s").ok(), "new\nfirst\n");
}

fn a_linked_worktree_works(t: &Fixture) {
    let main = t.repository(t.home.join("main"));
    t.host(format!("git worktree add -qb side {}", t.project.display())).dir(&main).ok();
    t.run("echo more >>tracked && git commit -qam more").ok();
    assert_eq!(t.host("git status --short; git log --format=%s side").ok(), "more\nfirst\n");
}

fn a_job_sees_edits_and_its_work_arrives(t: &Fixture) {
    t.exec("until test -e go; do sleep 0.1; done; echo seen >answer; sleep 600").args(["-d"]).ok();
    t.write("go", "");
    eventually("the job answers", || t.exists("answer") && t.read("answer") == "seen\n");
    let mut command = t.exec("echo last >words; echo ready; sleep 600").spawn();
    command.expect("ready");
    t.stop();
    assert_eq!(t.read("words"), "last\n");
}

fn files_come_back_as_they_were_at_one_moment(t: &Fixture) {
    // The two counters are never more than one apart, and the large file takes many rounds to read.
    let count = "n=0; while test ! -e end; do n=$((n+1)); for name in a z/z; do echo $n >>$name; done; done";
    t.exec(format!(
        "mkdir z; head -c 8000000 /dev/zero >m; (while :; do echo x 1<>m; done) & {count}; kill $!; sleep 600"
    ))
    .args(["-d"])
    .ok();
    t.wait_for_file("z/z");
    let lines = |name: &str| t.read(name).lines().count();
    let mut seen = Vec::new();
    eventually("three states have come back", || {
        // A command returns only when its changes are in place. Another copy may begin while they are read.
        t.exec("true").ok();
        let (first, second) = (lines("a"), lines("z/z"));
        if first.abs_diff(second) <= 1 && !seen.contains(&first) {
            seen.push(first);
        }
        seen.len() == 3
    });
    assert_eq!(t.read("m").len(), 8_000_000);
    t.stop();
}

fn a_pause_leaves_job_control_alone(t: &Fixture) {
    let stopped = "sh -c 'echo $$ >/tmp/pid; kill -STOP $$; echo >resumed' &";
    let watched = "sh -c 'while test ! -e end; do echo >>ticks; sleep 0.05; done'";
    t.exec(format!("{stopped} bash -c \"set -m; {watched}; echo \\$? >status\"; sleep 600")).args(["-d"]).ok();
    t.wait_for_file("ticks");
    for _ in 0..3 {
        t.exec("echo >>other").ok();
    }
    t.write("end", "");
    eventually("the watched process has ended", || t.exists("status") && !t.read("status").is_empty());
    assert_eq!((t.read("status"), t.exists("resumed")), ("0\n".into(), false));
    t.exec("kill -CONT $(cat /tmp/pid)").ok();
    t.wait_for_file("resumed");
}

fn a_named_shell_outlives_any_number_of_pauses(t: &Fixture) {
    // A cluster would pull the tag `latest`.
    let image = if t.target.is_engine() { "cofferdam-test-busybox" } else { "cofferdam-test-busybox:1" };
    let busybox = |line: &str| t.exec(line).image(image);
    busybox("kept=yes; sleep 600 &").opt("--shell", "named").ok();
    for _ in 0..60 {
        busybox("echo >>changed").ok();
    }
    assert_eq!(busybox("echo $kept").opt("--shell", "named").ok(), "yes\n");
}

fn processes_end_before_the_last_copy(t: &Fixture) {
    t.exec("trap 'sleep 0.2; echo saved >polite; exit' TERM; : >one; sleep 600 & wait").args(["-d"]).ok();
    t.exec("trap '' TERM; head -c 4000000 /dev/zero >busy; : >two; while :; do echo x 1<>busy; done").args(["-d"]).ok();
    ["one", "two"].iter().for_each(|name| t.wait_for_file(name));
    t.stop();
    assert_eq!((t.read("polite"), t.read("busy").len()), ("saved\n".into(), 4_000_000));
}

fn a_stop_saves_a_commands_own_sandbox(t: &Fixture) {
    t.write("private", "");
    t.start();
    let mut command =
        t.exec("test ! -e private && echo last >words; echo ready; sleep 600").opt("--forbid", "private").spawn();
    command.expect("ready");
    t.stop();
    let output = command.finish().exited(125).says("stopped under this command");
    assert!(!output.stderr.contains("not come back"), "{output}");
    assert_eq!(t.read("words"), "last\n");
}

fn what_is_held_back_at_the_end_fails_the_call(t: &Fixture) {
    t.write(".env", "mine");
    let leave = |last_words: &str| {
        format!(
            "(trap '{last_words}; exit' TERM; : >/tmp/up; sleep 600 & wait) >/dev/null 2>&1 & until test -e /tmp/up; do sleep 0.05; done"
        )
    };
    t.run(leave("echo kept >plain")).ok();
    assert_eq!(t.read("plain"), "kept\n");
    t.run(leave("echo one >.env")).exits(125).says("held back");
    t.exec(leave("echo two >.env")).ok();
    t.cofferdam(["stop"]).exits(125).says("held back");
    assert_eq!((t.read(".env"), quarantined(t).lines().count(), t.sessions().len()), ("mine".into(), 2, 0));

    t.exec("echo work >unreadable; chmod 0 unreadable").exits(125).says("cannot be brought back");
    t.cofferdam(["stop"]).exits(125).says("unreadable");
}

fn a_stop_fails_if_the_sandbox_was_lost_with_a_job(t: &Fixture) {
    for (is_lost, status) in [(false, 0), (true, 125)] {
        let job = t.job();
        t.exec(job.to_string()).args(["-d"]).ok();
        let process = job.wait_for_start();
        if is_lost {
            let guest = crate::support::process::guest_of(process.pid).expect("a PID namespace");
            crate::support::process::signal(guest, rustix::process::Signal::KILL);
            job.wait_for_end();
        }
        t.cofferdam(["stop"]).exits(status);
    }
}

fn every_command_that_ran_hears_of_what_was_held_back(t: &Fixture) {
    t.write(".env", "mine");
    let mut writer = t.exec("echo theirs >.env; echo ready; read line").spawn();
    writer.expect("ready");
    t.exec("true").exits(125);
    writer.send("\n");
    writer.finish().exited(125).says("forbidden");
    t.exec("true").ok();
}

fn a_job_has_one_version_of_a_file_in_quarantine(t: &Fixture) {
    t.write(".env", "mine");
    t.exec("for n in 1 2 3; do echo $n >>.env; until test -e go$n; do sleep 0.05; done; done; sleep 600")
        .args(["-d"])
        .ok();
    eventually("a version is kept", || t.cofferdam(["quarantine", "list"]).ok().contains(".env"));
    let mut listings = Vec::new();
    for (round, version) in ["1\n", "1\n2\n", "1\n2\n3\n"].into_iter().enumerate() {
        eventually("the newest version has replaced the last", || quarantined(t) == version);
        listings.push(t.cofferdam(["quarantine", "list", "--json"]).exits(0).json()[0]["id"].clone());
        t.write(format!("go{}", round + 1), "");
    }
    assert!(listings.iter().all(|id| id.is_string() && *id == listings[0]), "{listings:?}");
    t.cofferdam(["stop"]).exits(125);
}

fn ignored_files_follow_their_folder_unless_they_are_forbidden(t: &Fixture) {
    t.write(".gitignore", "local*\n");
    for name in ["web/source", "web/local.json", "web/local/deep", "api/source", "api/local/key"] {
        t.write(name, name);
    }
    t.write(".cofferdamignore", "api/local/key\n");
    t.exec("mv web site").ok();
    assert_eq!(
        (t.read("site/local.json") + &t.read("site/local/deep"), t.exists("web")),
        ("web/local.jsonweb/local/deep".into(), false)
    );
    t.exec("mv api server").exits(125).says("cannot follow its folder");
    assert_eq!((t.read("api/local/key"), t.list("server")), ("api/local/key".into(), vec!["source".to_owned()]));
}

fn an_edit_after_a_kill_is_the_users(t: &Fixture) {
    for line in ["true", "echo work >file"] {
        t.exec(line).ok();
        let holder = t.session("default").pid;
        let processes = process::tree(holder);
        process::signal(holder, Signal::KILL);
        process::wait_for_end(&processes);
        // Files' times are coarse.
        std::thread::sleep(std::time::Duration::from_millis(50));
        let mine = t.write(".mcp.json", line);
        assert_eq!(t.exec("cat .mcp.json").ok(), line);
        t.stop();
        std::fs::remove_file(mine).unwrap();
    }
}

fn what_needs_a_mount_is_refused_by_name(t: &Fixture) {
    let data = t.mkdir(t.root.join("data"));
    t.run("true").opt("--allow-read", &data).refused(data.to_str().unwrap());
    t.run("true").image("host").refused("image host");
    t.run("true").opt("--env-files", "masked").refused("masked");
    t.run("true").opt("--fetch", &data).refused("outside the project");
    t.run("true").args(["--sync"]).opt("--provider", "linux").without_image().refused("--sync");
}

fn the_images_files_at_the_projects_path_are_not_the_users(t: &Fixture) {
    let recipe = format!("FROM cofferdam-test-busybox\nRUN mkdir -p {0} && touch {0}/images\n", t.project.display());
    let image = t.engine(["build", "--quiet", "--network", "none", "-"]).stdin(recipe).ok();
    t.write("users", "");
    let listed = t.run("ls").image(image.trim()).output();
    t.engine(["rmi", image.trim()]).ok();
    assert_eq!((listed.exited(0).stdout, t.list("")), ("users\n".into(), vec!["users".to_owned()]));
}
