//! Whose each change is, and which entries an undo takes.

use serde_json::{Value, json};

use crate::support::{Fixture, eventually};
use crate::undo::{entries, listed};

cases![
    a_sleeping_server_takes_no_edit_and_shares_no_entry,
    a_shared_entry_is_undone_only_after_a_yes[Provider("linux")],
    a_bare_undo_does_not_pass_an_unrecorded_command[Provider("linux")],
    a_session_is_selected_by_its_name[Provider("linux")],
    an_agents_background_command_is_a_servers[Provider("linux")],
    sibling_worktrees_keep_their_own_commits[Provider("linux"), Tool("git")],
    pushed_commits_are_named_and_remotes_stay[Provider("linux"), Tool("git")],
];

fn a_sleeping_server_takes_no_edit_and_shares_no_entry(t: &Fixture) {
    t.write("a", "first");
    t.exec("touch /tmp/up; exec sleep 600").args(["--detach"]).ok();
    t.exec("until test -e /tmp/up; do sleep 0.02; done; sleep 0.2").ok();
    t.exec("true").ok();
    t.write("mine", "");
    t.exec("rm a; echo new > b").ok();
    let all = entries(t);
    assert_eq!(all.iter().map(listed).collect::<Vec<_>>(), [["deleted a", "added b"]]);
    assert_eq!(all[0]["shared"], false);
    t.cofferdam(["undo"]).ok();
    assert_eq!(t.list("."), ["a", "mine"]);
}

fn a_shared_entry_is_undone_only_after_a_yes(t: &Fixture) {
    t.exec("while :; do echo busy > /tmp/log; sleep 0.01; done").args(["--detach"]).ok();
    t.exec("sleep 0.1; echo one > a; sleep 0.1").ok();
    let refused = t.cofferdam(["undo", "--force"]).json(1);
    assert_eq!((&refused["needs_yes"], &refused["id"]), (&json!([2]), &Value::Null));
    assert_eq!(listed(&t.cofferdam(["undo", "--dry-run"]).json(0)), ["deleted a"]);
    for (answer, status) in [("n", 1), ("y", 0)] {
        assert!(t.exists("a"));
        let mut terminal = t.cofferdam(["undo"]).terminal();
        terminal.expect("deleted   a");
        terminal.expect("[y/N]");
        terminal.enter(answer);
        terminal.finish().exited(status);
    }
    assert!(!t.exists("a"));
}

fn a_bare_undo_does_not_pass_an_unrecorded_command(t: &Fixture) {
    t.run("touch good").ok();
    t.run("touch unrecorded").args(["--no-track"]).ok();
    t.cofferdam(["undo"]).exits(1).says("`touch unrecorded`, was not recorded");
    assert!(t.exists("good"));
    t.cofferdam(["undo", "1"]).ok();
    t.run("touch later").ok();
    // The clock of files is coarse.
    std::thread::sleep(std::time::Duration::from_millis(30));
    t.run("true").args(["--no-track"]).ok();
    t.cofferdam(["undo"]).ok();
    assert_eq!(t.list("."), ["unrecorded"]);
}

fn a_session_is_selected_by_its_name(t: &Fixture) {
    let touch = |session: &str, name: &str| t.exec(format!("touch {name}")).opt("--session", session).ok();
    touch("a", "earlier");
    t.cofferdam(["stop", "--session", "a"]).ok();
    touch("a", "one");
    touch("b", "other");
    touch("a", "two");
    touch("b", "last");
    let of_a = t.cofferdam(["changes", "--session", "a"]).json(0);
    assert_eq!(of_a.as_array().unwrap().iter().flat_map(listed).collect::<Vec<_>>(), ["added one", "added two"]);
    let logged = |words: &[&str]| -> Vec<Value> {
        let lines = t.cofferdam(["log", "--json"]).args(words).ok();
        lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["command"].clone()).collect()
    };
    assert_eq!(logged(&["--session", "a"]), ["touch one", "touch two"]);
    assert_eq!(logged(&["--session", "last", "--tail", "1"]), ["touch last"]);
    t.cofferdam(["undo", "--session", "c"]).refused("nothing of a session named");
    t.cofferdam(["undo", "--session", "a"]).ok();
    assert_eq!(t.list("."), ["earlier", "last", "other"]);
    t.cofferdam(["undo", "--session", "last"]).ok();
    assert_eq!(t.list("."), ["earlier"]);
}

fn an_agents_background_command_is_a_servers(t: &Fixture) {
    let routed = |input: Value| {
        let call = json!({ "session_id": "s", "cwd": t.project, "tool_name": "Bash", "tool_input": input });
        let answer = t.sandboxed("hook").args(["claude"]).stdin(call.to_string()).exits(0).json();
        t.host(answer["hookSpecificOutput"]["updatedInput"]["command"].as_str().unwrap())
    };
    let line = "echo up > server.log; until test -e made; do sleep 0.05; done; sleep 1; echo down >> server.log";
    let server = routed(json!({ "command": line, "run_in_background": true })).spawn();
    eventually("the server is up", || t.exists("server.log"));
    routed(json!({ "command": "touch made" })).ok();
    server.finish().exited(0);
    t.cofferdam(["undo", "--yes"]).exits(0).says("passed over");
    assert_eq!(t.list("."), ["server.log"]);
}

fn sibling_worktrees_keep_their_own_commits(t: &Fixture) {
    t.git_identity();
    t.repository(".");
    t.host("git worktree add -q ../tree").ok();
    let other = t.home.join("tree");
    let mut waiting = t.exec("echo started; read line; git commit -q --allow-empty -m ours").spawn();
    waiting.expect("started");
    t.exec("git commit -q --allow-empty -m theirs").dir(&other).ok();
    waiting.send("go\n");
    waiting.finish().exited(0);
    let names: Vec<_> = entries(t)[0]["refs"].as_array().unwrap().iter().map(|it| it["name"].clone()).collect();
    assert_eq!(names, ["refs/heads/main"]);
    t.cofferdam(["undo", "--yes"]).ok();
    assert_eq!(t.host("git rev-list --count main; git rev-list --count tree").ok(), "1\n2\n");
}

fn pushed_commits_are_named_and_remotes_stay(t: &Fixture) {
    t.git_identity();
    t.repository(".");
    t.host("git init -q --bare ../origin && git remote add origin ../origin && git push -q origin main").ok();
    let tip = t.exec("git commit -q --allow-empty -m second && git rev-parse --short=12 HEAD").ok();
    t.host("git push -q origin main").ok();
    t.cofferdam(["undo"]).exits(0).says(&format!("already pushed, and still on the remote: {}", tip.trim()));
    assert_eq!(t.host("git rev-list --count main; git rev-list --count origin/main").ok(), "1\n2\n");
    t.exec("git update-ref -d refs/remotes/origin/main").ok();
    t.cofferdam(["undo"]).exits(1).says("only moved refs that undo leaves");
}
