//! A remote is asked whether it has a fetched commit, and nothing else waits for its answer.

use crate::git_helper::two_versions;
use crate::support::{Fixture, eventually};

cases![
    other_commands_do_not_wait_for_a_remote[Provider("linux"), Tool("git")],
    a_time_out_and_stop_do_not_wait_for_a_remote[Provider("linux"), Tool("git")],
    a_file_that_git_did_not_write_stays_if_the_remote_has_it[Provider("linux"), Tool("git")],
];

/// A teammate's commit is in a bundle, and on a remote that writes its process id to `../asked` and then answers once
/// `../answer` exists. A command fetches the commit.
fn fetch_from_a_slow_remote(t: &Fixture) {
    two_versions(t);
    let change =
        "echo theirs | tee .mcp.json .claude/settings.json && mkdir .gemini && echo {} > .gemini/settings.json";
    t.host(format!("git clone -q . ../mate && cd ../mate && {change} && git add -A && git commit -qm theirs")).ok();
    t.host("git -C ../mate bundle create -q ../project/.git/bundle main").ok();
    let folder = t.project.parent().unwrap().display();
    let wait = "echo $$ > asking && mv asking asked && until [ -e answer ]; do sleep .05; done";
    let ssh = t.script("../fake-ssh", &format!("cd {folder} && {wait} && exec git upload-pack mate"));
    t.host(format!("git config --global core.sshCommand {} && git config --global ssh.variant simple", ssh.display()))
        .ok();
    t.host("git remote add origin remote.test:mate").ok();
    t.exec("git fetch -q .git/bundle main:refs/remotes/origin/main").ok();
}

fn is_being_asked(t: &Fixture) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{}/status", t.read("../asked").trim()));
    status.is_ok_and(|status| !status.contains("zombie"))
}

fn other_commands_do_not_wait_for_a_remote(t: &Fixture) {
    fetch_from_a_slow_remote(t);
    let merge = t.exec("git merge -q origin/main").spawn();
    t.wait_for_file("../asked");
    t.exec("echo other > other && git config user.name other").ok();
    assert!(is_being_asked(t));
    t.write("../answer", "");
    merge.finish().exited(0);
    assert_eq!(t.read(".mcp.json"), "theirs\n");
    assert!(t.exists(".gemini/settings.json"));
}

fn a_time_out_and_stop_do_not_wait_for_a_remote(t: &Fixture) {
    fetch_from_a_slow_remote(t);
    t.exec("git merge -q origin/main").opt("--timeout", "3s").exits(124);
    assert!(is_being_asked(t));
    t.stop();
    eventually("git no longer asks", || !is_being_asked(t));
    assert_eq!(t.read(".mcp.json"), "old\n");
}

fn a_file_that_git_did_not_write_stays_if_the_remote_has_it(t: &Fixture) {
    fetch_from_a_slow_remote(t);
    let write = "mkdir -p .gemini && git show origin/main:.gemini/settings.json > .gemini/settings.json";
    t.exec(write).opt("--timeout", "3s").exits(0).says("the remote did not say");
    assert!(is_being_asked(t) && !t.exists(".gemini/settings.json"));
    t.write("../answer", "");
    t.exec(write).ok();
    assert!(t.exists(".gemini/settings.json"));
}
