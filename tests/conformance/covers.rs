//! The traps of protecting paths with mounts.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use crate::support::Fixture;

cases![
    nothing_is_added_to_the_project[Everywhere],
    cover_is_renewed_when_the_host_replaces_a_file[Everywhere],
    replaced_sandbox_keeps_its_files_and_its_commands[Namespaces],
    socket_that_goes_needs_no_new_sandbox[Namespaces, Tool("python3")],
    protected_path_made_by_a_command_is_quarantined[Everywhere, Namespaces],
    protected_path_made_between_commands_is_covered,
    checkout_of_an_existing_commit_is_left_alone[Namespaces, Tool("git")],
    parents_of_mount_points_in_the_home_are_the_users[Namespaces],
];

/// Saves as editors and git do.
fn replace(t: &Fixture, file: &str, content: &str) {
    fs::rename(t.write("saving", content), t.path(file)).unwrap();
}

fn nothing_is_added_to_the_project(t: &Fixture) {
    t.write("sub/.env", "secret");
    let tree = "find . | sort";
    let before = t.host(tree).ok();

    let absent = ["--forbid", "no/secret", "--protect", "no-lock", "--allow-write", "no-output"];
    t.sandboxed("start").args(absent).ok();
    assert_eq!(t.exec(tree).ok(), before);
    assert_eq!(t.host(tree).ok(), before);
    t.stop();
    assert_eq!(t.host(tree).ok(), before);
}

fn cover_is_renewed_when_the_host_replaces_a_file(t: &Fixture) {
    t.write(".env", "old");
    t.write(".mcp.json", "old");
    t.exec("cat .env").forbidden();

    // Twice, so that the file can have its first inode number again.
    replace(t, ".env", "newer");
    replace(t, ".env", "newest");
    let output = t.exec("cat .env").forbidden();
    assert!(!output.stderr.contains("background jobs"), "{output}");

    replace(t, ".mcp.json", "new");
    assert_eq!(t.exec("cat .mcp.json && echo x > .mcp.json").protected().stdout, "new");
    assert_eq!(t.exec("cat .env").opt("--allow-read", ".env").ok(), "newest");
}

fn replaced_sandbox_keeps_its_files_and_its_commands(t: &Fixture) {
    t.write(".env", "old");
    let job = t.job();
    t.exec(format!("echo home > ~/mark; echo tmp > /tmp/mark; {job} &")).ok();
    job.wait_for_start();
    let mut foreground = t.exec("echo ready; read line; echo $line").spawn();
    foreground.expect("ready");

    replace(t, ".env", "new");
    let next = t.exec("cat ~/mark /tmp/mark .env").fails();
    assert_eq!(next.stdout, "home\ntmp\n");

    foreground.send("finished\n");
    let last = foreground.finish().exited(0);
    assert_eq!(last.stdout, "ready\nfinished\n");
    assert!(job.is_running());
    t.stop();
    job.wait_for_end();
}

fn socket_that_goes_needs_no_new_sandbox(t: &Fixture) {
    let listen = || {
        let listener = UnixListener::bind(t.path("app.sock")).unwrap();
        fs::set_permissions(t.path("app.sock"), PermissionsExt::from_mode(0o777)).unwrap();
        listener
    };
    let _first = listen();
    t.exec("touch /dev/shm/same").ok();
    fs::remove_file(t.path("app.sock")).unwrap();
    t.exec("test -e /dev/shm/same").ok();

    let _second = listen();
    let dial = "python3 -Sc \"import socket; print(socket.socket(socket.AF_UNIX).connect_ex('app.sock') == 0)\"";
    assert_eq!(t.host(dial).ok(), "True\n");
    assert_eq!(t.exec(dial).ok(), "False\n");
}

fn protected_path_made_by_a_command_is_quarantined(t: &Fixture) {
    let output = t.exec("mkdir .claude other && echo planted | tee .claude/notes other/notes").exits(0);
    let output = output.says("quarantine");
    assert_eq!(t.list("."), ["other"]);
    t.stop();

    t.run("echo {} > .mcp.json").exits(0).says("quarantine");
    assert_eq!(t.list("."), ["other"]);
    assert_ne!(t.list(t.state().join("quarantine")), [""; 0]);

    let restore =
        output.stderr.find("quarantine restore ").and_then(|at| output.stderr[at..].split(['\n', '`']).next());
    t.cofferdam(restore.unwrap_or_else(|| panic!("expected a way back\n{output}")).split(' ')).ok();
    assert_eq!(t.read(".claude/notes"), "planted\n");
}

fn protected_path_made_between_commands_is_covered(t: &Fixture) {
    t.exec("true").ok();
    t.write(".claude/notes", "the user's");
    let output = t.exec("true").exits(0).says(".claude");
    assert!(!output.stderr.contains("quarantine"), "{output}");

    t.exec("echo x > .claude/notes").protected();
    assert_eq!(t.read(".claude/notes"), "the user's");
}

fn checkout_of_an_existing_commit_is_left_alone(t: &Fixture) {
    t.repository(".");
    t.write(".claude/notes", "committed");
    t.host("git switch -qc agent && git add -A && git commit -qm notes && git switch -q main").ok();

    // A commit that the command made itself proves nothing.
    let launder = "git switch -qc own && echo {} > .mcp.json && git add -A && git commit -qm own \
                   && git switch -q main && git switch -q own";
    t.exec(launder).exits(1).says("git was stopped and nothing has changed");
    assert!(!t.exists(".mcp.json"));
    let by_hand = "git symbolic-ref HEAD refs/heads/own && git read-tree own && git show own:.mcp.json > .mcp.json";
    t.exec(by_hand).exits(0).says("quarantine");
    assert!(!t.exists(".mcp.json"));

    let output = t.exec("git switch -qf agent").exits(0);
    assert!(!output.stderr.contains("quarantine"), "{output}");
    assert_eq!(t.read(".claude/notes"), "committed");
    t.exec("echo x > .claude/notes").protected();
}

fn parents_of_mount_points_in_the_home_are_the_users(t: &Fixture) {
    t.write("../.config/tool/settings", "granted");
    let script = "mkdir ~/.config/other && cat ~/.config/tool/settings";
    assert_eq!(t.run(script).opt("--allow-read", "~/.config/tool").ok(), "granted");
    assert!(!t.exists("../.config/other"));
    assert_eq!(t.session_folders(), [""; 0]);
}
