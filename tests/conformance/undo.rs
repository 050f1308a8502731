//! `changes`, `diff` and `undo`, as users meet them.

use serde_json::{Value, json};

use crate::mcp::Client;
use crate::support::tree::{self, assert_same};
use crate::support::{Fixture, eventually};

cases![
    destroyed_project_comes_back_with_its_history[Everywhere, Tool("git"), Namespaces],
    results_and_the_log_say_what_changed[Provider("linux")],
    recording_can_be_switched_off[Provider("linux")],
    what_has_changed_since_is_left_unless_forced[Provider("linux")],
    refs_go_back_unless_they_have_moved[Provider("linux"), Tool("git")],
    repositories_come_and_go_whole[Provider("linux"), Tool("git")],
    files_that_git_converts_come_back_exactly[Provider("linux"), Tool("git-lfs")],
    ignored_files_are_never_taken_for_new[Provider("linux"), Tool("git")],
    modes_that_lock_the_user_out_are_undone[Provider("linux")],
    subfolders_and_worktrees_have_their_journal[Provider("linux"), Tool("git")],
    each_change_has_one_owner[Provider("linux")],
    an_agents_own_edits_are_entries[Provider("linux")],
    an_agent_undoes_only_what_commands_could[Provider("linux"), Tool("git")],
    terminal_gets_colour_and_no_other_codes[Provider("linux")],
    very_many_changes_are_all_undone[Provider("linux")],
];

pub fn entries(t: &Fixture) -> Vec<Value> {
    t.cofferdam(["changes"]).json(0).as_array().unwrap().clone()
}

/// Each as `change path`.
pub fn listed(result: &Value) -> Vec<String> {
    let line = |it: &Value| format!("{} {}", it["change"].as_str().unwrap(), it["path"].as_str().unwrap());
    result["changes"].as_array().unwrap().iter().map(line).collect()
}

fn destroyed_project_comes_back_with_its_history(t: &Fixture) {
    t.write(".claude/settings.json", "{}\n");
    t.script("bin/run", "true");
    t.repository(".");
    let history = "git branch old && echo '{ }' > .claude/settings.json && git commit -qam second && git gc -q \
        && echo stashed > tracked && git stash -q && echo staged > staged && git add staged && echo untracked > new";
    t.host(history).ok();
    let before = tree::read(&t.project);
    t.exec("rm -rf .git *").env("PWD", &t.project).fails().says("and git's history; to undo it: `cofferdam undo 1`");
    t.host("git log").exits(128);
    // With a job at work, and so with a watch that suspects every commit which appears.
    t.exec("while sleep 0.1; do echo > /tmp/busy; done").args(["--detach"]).ok();
    t.cofferdam(["undo"]).ok();
    assert_same(&tree::read(&t.project), &before, "");
    assert_eq!(
        t.host("git fsck --no-dangling && git stash show -p | tail -1 && git status -s").ok(),
        "+stashed\nA  staged\n?? new\n"
    );
    t.exec("git switch -q old").ok();
    assert_eq!(t.read(".claude/settings.json"), "{}\n");
}

fn results_and_the_log_say_what_changed(t: &Fixture) {
    ["a", "b"].into_iter().for_each(|name| drop(t.write(name, name)));
    assert_eq!(t.exec("touch a; cat b").json(0)["changes"], json!([]));
    let output = t.exec("echo new > a; rm b; mkdir empty; echo all: > z.mk").args(["--json"]).exits(0);
    assert_eq!(output.stderr, "");
    let result = output.json();
    assert_eq!(listed(&result), ["added z.mk", "modified a", "deleted b", "added empty/"]);
    assert_eq!(result["changes"][0], json!({ "path": "z.mk", "change": "added", "runs_on_host": true }));
    t.stop();

    let logged: Value = serde_json::from_str(t.cofferdam(["log", "--json"]).ok().lines().last().unwrap()).unwrap();
    for other in [&logged, &entries(t)[0]] {
        assert_eq!((&other["id"], &other["changes"]), (&json!(2), &result["changes"]));
    }
    assert!(t.cofferdam(["diff"]).ok().starts_with("diff --git a/z.mk b/z.mk\nnew file mode 100644\n"));
    assert_eq!(t.cofferdam(["diff", "--stat", "--", "a"]).ok(), "modified  a  +1 -1\n");
    assert_eq!(t.cofferdam(["diff", "1"]).ok(), "");
    t.cofferdam(["diff", "3"]).refused("has no entry 3");
    t.cofferdam(["undo", "--", "../elsewhere"]).refused("not in the project");
    t.cofferdam(["undo", "--", "b"]).ok();
    assert_eq!(t.read("a") + &t.read("b"), "new\nb");
    t.cofferdam(["undo"]).ok();
    assert_eq!(t.list("."), ["a", "b"]);
    t.cofferdam(["undo"]).exits(1).says("nothing to undo");
}

fn recording_can_be_switched_off(t: &Fixture) {
    assert_eq!(t.run("touch a").args(["--no-track"]).json(0)["id"], Value::Null);
    assert_eq!(crate::journal::journals(t), [""; 0]);
    assert_eq!(t.run("touch b").json(0)["id"], 1);
    assert_eq!(t.run("touch c").unconfined().json(0)["id"], 2);
    t.start();
    assert_eq!(t.exec("touch d").args(["--no-track"]).json(0)["id"], Value::Null);
    // A project's own file cannot switch it off.
    t.write(".cofferdam/config.toml", "track = false\n");
    assert_eq!(listed(&t.exec("touch e").json(0)), ["added e"]);
    t.write("../.config/cofferdam/config.toml", "track = false\n");
    assert_eq!(t.exec("touch f").json(0)["id"], Value::Null);
    t.cofferdam(["undo", "--since", "1"]).ok();
    assert_eq!(t.list("."), [".cofferdam", "a", "d", "f"]);
}

fn what_has_changed_since_is_left_unless_forced(t: &Fixture) {
    t.write("a", "first");
    t.exec("echo command > a; mkdir d; touch d/new d/other").ok();
    t.write("a", "mine");
    t.write("d/own", "mine");
    t.cofferdam(["undo"]).exits(1).says("left a: it has changed since").says("left d: it holds files");
    assert_eq!((t.read("a"), t.list("d")), ("mine".into(), vec!["own".into()]));
    let forced = t.cofferdam(["undo", "--force"]).json(1);
    assert_eq!((t.read("a"), t.list("d")), ("first".into(), vec!["own".into()]));
    assert_eq!(entries(t)[0]["undone"], true);
    t.cofferdam(["undo", &forced["id"].to_string()]).ok();
    assert_eq!((t.read("a"), &entries(t)[0]["undone"]), ("mine".into(), &json!(false)));
}

fn refs_go_back_unless_they_have_moved(t: &Fixture) {
    t.repository(".");
    let old = t.host("git branch gone && git gc -q && git rev-parse HEAD").ok().trim().to_owned();
    t.exec("echo second > tracked && git commit -qam second && git branch -qD gone && git gc -q").ok();
    let (new, entry) = (t.host("git rev-parse HEAD").ok(), entries(t).remove(0));
    assert_eq!(listed(&entry), ["modified tracked"]);
    let moved = |name, new| json!({ "repository": ".git", "name": name, "old": old, "new": new });
    assert_eq!(entry["refs"], json!([moved("refs/heads/gone", None), moved("refs/heads/main", Some(new.trim()))]));
    t.cofferdam(["undo"]).ok();
    assert_eq!(t.host("git status -s; git rev-parse main gone").ok(), format!("{old}\n{old}\n"));

    t.host("git branch fix/one && git pack-refs --all").ok();
    t.exec("git branch -qD fix/one").ok();
    let undo = t.cofferdam(["undo"]).json(0)["id"].to_string();
    t.host("git branch fix/two").ok();
    t.cofferdam(["undo", &undo]).ok();
    assert_eq!(t.host("git branch --list 'fix/*'").ok(), "  fix/two\n");

    // The second half of a collection, which git may run in the background, is no damage.
    t.exec("echo third > tracked && git commit -qam third && git repack -qa").ok();
    assert_eq!(t.exec("git repack -qd && git prune-packed").json(0)["changes"], json!([]));

    t.host("echo dangling | git hash-object -w --stdin").ok();
    t.exec("git commit -q --allow-empty -m fourth && git prune").ok();
    let tip = t.host("git commit -q --allow-empty -m mine && git rev-parse HEAD").ok();
    t.cofferdam(["undo"]).exits(1).says("left .git/refs/heads/main: it has moved since");
    assert_eq!(t.host("git rev-parse HEAD").ok(), tip);
    t.cofferdam(["undo", "--force"]).ok();
    assert_eq!(t.host("git log -1 --format=%s").ok(), "third\n");
}

fn repositories_come_and_go_whole(t: &Fixture) {
    t.repository(".");
    // Deep in a folder of this name, no repository is protected.
    t.repository("a/target/c/deep");
    t.script("a/target/c/deep/.git/hooks/pre-commit", "true");
    let before = tree::read(&t.project);
    for accident in [
        "rm -rf a",
        "rm -rf .git/objects/*",
        "rm .git/index",
        "sed -i s/tracked/other/ .git/index; : > .git/refs/heads/main",
        "rm -rf .git/refs/* .git/logs",
        "git clone -q . copy",
        "rm -rf .git/HEAD .git/refs .git/objects .git/logs .git/index; git init -q; git add tracked; git commit -qm anew",
    ] {
        t.exec(accident).ok();
        t.cofferdam(["undo"]).ok();
        assert_same(&tree::read(&t.project), &before, accident);
    }
    t.exec("git clone -q . copy").ok();
    t.host("cd copy && git commit -q --allow-empty -m mine").ok();
    t.cofferdam(["undo"]).exits(1).says("left copy/.git: that repository");
    assert_eq!(t.host("git -C copy log -1 --format=%s").ok(), "mine\n");
}

fn files_that_git_converts_come_back_exactly(t: &Fixture) {
    for (attributes, filter) in [
        ("*.txt text\n*.bin filter=lfs -text\n", "lfs install --local"),
        ("*.txt filter=rot\n", "config filter.rot.clean 'tr a-y b-z'"),
    ] {
        let t = &t.neighbour();
        t.repository(".");
        t.write(".gitattributes", attributes);
        t.write("a.txt", "one\r\ntwo\r\n");
        t.write("b.bin", "large");
        // Git trusts its index only for files that are older.
        t.host(format!("git {filter} && sleep 0.05 && git add -A && git commit -qm more")).ok();
        let before = tree::read(&t.project);
        t.exec("rm -rf .git *").fails();
        t.cofferdam(["undo"]).ok();
        assert_same(&tree::read(&t.project), &before, attributes);
    }
}

fn ignored_files_are_never_taken_for_new(t: &Fixture) {
    t.write(".gitignore", "out/\n*.db\n*.{js,map}\n");
    ["web/out/built", "web/source", "local.db", "forced.db"].into_iter().for_each(|name| drop(t.write(name, name)));
    t.repository(".");
    t.host("git add -f forced.db").ok();
    let before = tree::read(&t.project);
    assert_eq!(t.exec("touch web/out/more; rm web/out/more").json(0)["changes"], json!([]));
    for script in [
        ": > .gitignore",
        "echo '*' > .gitignore; echo lost > web/source",
        "echo lost > forced.db",
        "touch not-ignored-by-git.js",
        "mv web moved",
    ] {
        t.exec(script).ok();
        t.cofferdam(["undo"]).ok();
        assert_same(&tree::read(&t.project), &before, script);
    }
    t.symlink("tracked", "link");
    // The clock of files is coarse.
    std::thread::sleep(std::time::Duration::from_millis(30));
    t.exec("ln -P link second-name").ok();
    t.cofferdam(["undo"]).ok();
    assert!(!t.exists("second-name"));
    for script in ["mv web/out/built Makefile; mv web/out shown; mkdir web/out; touch shown/new", "rm local.db tracked"]
    {
        let before = tree::read(&t.project);
        t.exec(script).ok();
        t.cofferdam(["undo"]).ok();
        assert_same(&tree::read(&t.project), &before, script);
    }
    t.write(".gitignore", "node_modules/\n");
    t.write("node_modules/kept", "not recorded");
    std::thread::sleep(std::time::Duration::from_millis(30));
    t.exec("mv node_modules/kept Makefile").ok();
    t.cofferdam(["undo"]).exits(1).says("left Makefile: it was moved here");
    assert_eq!(t.read("Makefile"), "not recorded");
}

fn modes_that_lock_the_user_out_are_undone(t: &Fixture) {
    ["d/e/file", "plain"].into_iter().for_each(|name| drop(t.write(name, name)));
    let before = tree::read(&t.project);
    for script in
        ["chmod 0 plain d", "echo more >> d/e/file; mkdir d/new; touch d/new/f; chmod -R a-w .", "chmod -R 777 ."]
    {
        t.exec(script).ok();
        t.cofferdam(["undo"]).ok();
        assert_same(&tree::read(&t.project), &before, script);
    }
}

fn subfolders_and_worktrees_have_their_journal(t: &Fixture) {
    let sub = t.write("sub/file", "first").with_file_name("");
    t.repository(".");
    let mut command = t.exec("echo second > file; echo started; read line").args(["--json"]).dir(&sub).spawn();
    eventually("it has written", || t.read("sub/file") != "first");
    t.write("tracked", "the user's, which that sandbox cannot write");
    command.send("go\n");
    assert_eq!(listed(&command.finish().json()), ["modified sub/file"]);
    t.cofferdam(["undo", "--", "file"]).dir(&sub).ok();
    assert_eq!(t.read("sub/file"), "first");

    t.host("git worktree add -q ../tree").ok();
    let (before, other) = (tree::read(&t.path(".git")), t.home.join("tree"));
    t.exec("rm -rf * ../project/.git").dir(&other).fails().says("git's history");
    t.cofferdam(["undo"]).dir(&other).ok();
    assert_same(&tree::read(&t.path(".git")), &before, "");
    assert_eq!(t.host("git status -s").dir(&other).ok(), "");
}

fn each_change_has_one_owner(t: &Fixture) {
    assert!(t.exec("touch alone").ok().is_empty());
    let mut slow = t.exec("touch early; echo started; read line").spawn();
    slow.expect("started");
    t.exec("touch during").opt("--session", "other").ok();
    slow.send("go\n");
    slow.finish();
    let mut files: Vec<_> = entries(t).iter().map(listed).collect();
    files.sort();
    assert_eq!(files, [["added alone"], ["added during"], ["added early"]]);

    let job = t.exec("touch by-job").args(["--detach"]).ok();
    t.cofferdam(["job", "wait", job.trim()]).ok();
    t.cofferdam(["undo"]).ok();
    assert!(!t.exists("by-job"));

    // What the user does while a server is busy cannot be told from the server's work.
    t.exec("touch by-command; while :; do echo > /tmp/busy; done >/dev/null 2>&1 &").ok();
    t.write("mine", "");
    t.cofferdam(["undo"]).exits(0).says("passed over");
    t.stop();
    t.cofferdam(["undo", "--since", "1", "--yes"]).ok();
    assert_eq!(t.list("."), ["mine"]);
    let background = entries(t).into_iter().find(|entry| entry["background"] == true).unwrap();
    assert_eq!(listed(&background), ["added mine"]);
}

fn an_agents_own_edits_are_entries(t: &Fixture) {
    let hook = |tool: &str, input: Value| {
        let call = json!({ "session_id": "s", "cwd": t.project, "tool_name": tool, "tool_input": input });
        t.sandboxed("hook").args(["claude"]).stdin(call.to_string()).ok();
    };
    t.write("a", "one two");
    hook("Write", json!({ "file_path": "refused", "content": "never written" }));
    hook("Write", json!({ "file_path": t.path("new/file"), "content": "made" }));
    t.write("new/file", "made");
    hook("Edit", json!({ "file_path": "a", "old_string": "two", "new_string": "three" }));
    t.write("a", "one three");
    assert_eq!(listed(&t.exec("touch b").json(0)), ["added b"]);
    assert_eq!(entries(t).iter().flat_map(listed).collect::<Vec<_>>(), ["added new/file", "modified a", "added b"]);
    assert_eq!(entries(t)[1]["command"], "Edit a");
    t.cofferdam(["undo", "--since", "1"]).ok();
    assert_eq!((t.list("."), t.read("a")), (vec!["a".into()], "one two".into()));

    hook("Edit", json!({ "file_path": "a", "old_string": "two", "new_string": "four" }));
    t.write("a", "one four\nand what the user added before anything looked");
    t.cofferdam(["undo"]).exits(1).says("left a: it has changed since");

    t.exec("touch b").ok();
    hook("Write", json!({ "file_path": "a", "content": "refused" }));
    t.write("a", "the user's");
    t.cofferdam(["undo"]).exits(0).says("passed over");
    assert_eq!((t.list("."), t.read("a")), (vec!["a".into()], "the user's".into()));
}

fn an_agent_undoes_only_what_commands_could(t: &Fixture) {
    t.write(".claude/settings.json", "old");
    t.repository(".");
    t.host("git branch old && echo new > .claude/settings.json && git commit -qam new").ok();
    let mut client = Client::initialized(t.cofferdam(["mcp", "serve"]));
    client.call("write_file", json!({ "file_path": "tracked", "content": "second\n" }), r#""id":1"#);
    client.call("diff", json!({}), r"-first\n+second\n");
    client.call("undo", json!({ "force": true }), "unknown field");
    client.call("undo", json!({}), r#""left":[]"#);
    assert_eq!(t.read("tracked"), "first\n");

    client.call("run_shell_command", json!({ "command": "git switch -q old" }), ".claude/settings.json");
    client.call("undo", json!({}), "commands may not write it");
    assert_eq!(t.read(".claude/settings.json"), "old");
    t.write("../.config/cofferdam/policies/a.toml", "[[rule]]\ntoolName = 'diff'\ndecision = 'deny'\npriority = 1\n");
    client.call("diff", json!({}), "refused");
    t.cofferdam(["undo"]).ok();
    assert_eq!(t.read(".claude/settings.json"), "new\n");
}

fn terminal_gets_colour_and_no_other_codes(t: &Fixture) {
    let command = "printf '\\033]0;title\\007 \\302\\233 a\\rb\\n' > \"$(printf 'x\\033[2J\\302\\233')\" # \x1b[2J";
    assert!(t.exec(command).args(["--json"]).ok().trim_end().chars().all(|c| !c.is_control()));
    let shown = t.cofferdam(["diff"]).through(["env", "TERM=xterm"]).terminal().finish().stdout;
    assert!(shown.contains("\x1b[32m+\\u{1b}]0;title\\u{7} \\u{9b} a\\rb\x1b[m"), "{shown:?}");
    for words in [&["changes"][..], &["changes", "--json"], &["diff"], &["diff", "--stat"], &["log"], &["undo"]] {
        let shown = t
            .cofferdam(words)
            .through(["env", "TERM=xterm", "NO_COLOR=1"])
            .terminal()
            .finish()
            .stdout
            .replace("\r\n", "");
        assert!(shown.contains("[2J") && !shown.contains(char::is_control), "{words:?}: {shown:?}");
    }
}

/// More than the kernel's queue of events holds.
fn very_many_changes_are_all_undone(t: &Fixture) {
    t.start();
    let result = t.exec("seq 9000 | xargs touch").json(0);
    assert_eq!((listed(&result).len(), &result["more_changes"]), (1000, &json!(8000)));
    t.exec("rm 1?? && echo last > 9000")
        .env("PWD", &t.home)
        .exits(0)
        .says("deleted 100 files; to undo it: `cofferdam undo 2 -C /");
    t.cofferdam(["undo", "--since", "1"]).ok();
    assert_eq!(t.list("."), [""; 0]);
}
