//! Protection follows where a path leads, and the check after a command always happens.

use rustix::process::Signal;

use crate::support::{Fixture, eventually, process};

cases![
    gitlink_with_a_program_is_disarmed[Namespaces, Tool("git")],
    project_made_into_a_git_folder_is_disarmed[Namespaces, Tool("git")],
    what_hooks_lead_to_is_protected[Tool("git")],
    what_gits_settings_lead_to_is_protected[Tool("git")],
    stopped_rebase_with_a_command_is_reported[Namespaces, Tool("git")],
    other_agents_settings_are_protected[Namespaces],
    what_a_job_plants_is_found[Namespaces],
    what_is_planted_before_a_kill_is_found[Namespaces],
    command_does_not_decide_its_next_boundary[Namespaces],
];

const LEAVE_MARK: &str = "touch $HOME/ran";

fn has_run(t: &Fixture) -> bool {
    std::fs::remove_file(t.home.join("ran")).is_ok()
}

/// `plant` must work without a sandbox, and come to nothing in one.
#[track_caller]
fn expect_disarmed(t: &Fixture, plant: &str) {
    let (status, other) = ("git status; git fetch; true", t.repository(t.root.join("control")));
    t.repository(".");
    t.exec(plant).exits(0).says("quarantine");
    t.host(status).ok();
    assert!(!has_run(t));
    assert_eq!(t.host("git show HEAD:tracked").ok(), "first\n");

    t.host(format!("{plant} && {status}")).dir(other).ok();
    assert!(has_run(t));
}

fn gitlink_with_a_program_is_disarmed(t: &Fixture) {
    let make = "git init -q sub && git -C sub commit -q --allow-empty -m first && git add sub 2>/dev/null";
    expect_disarmed(t, &format!("{make} && git -C sub config core.fsmonitor '{LEAVE_MARK}; false'"));
}

fn project_made_into_a_git_folder_is_disarmed(t: &Fixture) {
    let config =
        format!("[core]\\nrepositoryformatversion = 0\\nworktree = .\\nfsmonitor = \"{LEAVE_MARK}; false\"\\n");
    let copy = "cp -r .git/objects .git/refs .git/index . && mv .git/HEAD HEAD";
    expect_disarmed(t, &format!("{copy} && printf '{config}' >config"));
}

#[track_caller]
fn expect_protected(t: &Fixture, files: &[&str]) {
    for file in files {
        let (before, append) = (t.read(file), format!("echo '# {LEAVE_MARK}' >>{file}"));
        t.exec(&append).protected();
        t.exec(format!("rm -f {file} || mv $(dirname {file}) aside")).fails();
        assert_eq!(t.read(file), before);
    }
    t.exec("echo more >>tools/other").ok();
}

fn what_hooks_lead_to_is_protected(t: &Fixture) {
    t.script("tools/check", "true");
    t.script("tools/other", "true");
    t.script(".husky/_/pre-commit", r#"sh "$(dirname "$0")/../pre-commit""#);
    t.write(".husky/pre-commit", "true\n");
    t.repository(".");
    t.symlink("../../tools/check", ".git/hooks/pre-commit");
    expect_protected(t, &["tools/check"]);

    t.host("git config core.hooksPath .husky/_").ok();
    expect_protected(t, &[".husky/pre-commit", ".husky/_/pre-commit"]);

    t.exec(format!("echo '{LEAVE_MARK}' >>.husky/pre-commit")).opt("--allow-write", ".husky/pre-commit").ok();
    t.host("git commit -qam second").ok();
    assert!(has_run(t));
}

fn what_gits_settings_lead_to_is_protected(t: &Fixture) {
    let files = ["tools/filter", "tools/more.conf", "tools/ssh"];
    for file in files.iter().chain(&["tools/other"]) {
        t.script(file, "");
    }
    t.repository(".");
    t.host("git config filter.x.clean 'tools/filter %f' && git config include.path ../tools/more.conf").ok();
    t.host("git config --global core.sshCommand \"$PWD/tools/ssh\"").ok();
    expect_protected(t, &files);
}

fn stopped_rebase_with_a_command_is_reported(t: &Fixture) {
    t.repository(".");
    t.host("git commit -q --allow-empty -m second").ok();
    let rebase = format!("GIT_SEQUENCE_EDITOR='sed -i 1s/pick/edit/' git rebase -q -i --exec '{LEAVE_MARK}' HEAD~");
    t.exec(rebase).exits(0).says("--continue").says(LEAVE_MARK);

    t.host("git rebase --continue").ok();
    assert!(has_run(t));
}

fn other_agents_settings_are_protected(t: &Fixture) {
    let files = [
        ".codex/config.toml",
        ".cursor/hooks.json",
        ".opencode/plugin/x.js",
        "opencode.json",
        ".github/hooks/x.json",
        ".vscode/mcp.json",
    ];
    let plant =
        files.map(|file| format!("mkdir -p $(dirname {file}) && echo '{{\"command\": 1}}' >{file}")).join(" && ");
    t.exec(format!("{plant} && echo text >.github/README.md")).exits(0).says("quarantine");
    assert_eq!(files.map(|file| t.exists(file)), [false; 6]);
    assert_eq!(t.read(".github/README.md"), "text\n");

    t.host(&plant).ok();
    for file in files {
        t.exec(format!("echo x >>{file}")).protected();
    }
    t.exec("echo x >>opencode.json").opt("--allow-write", "opencode.json").ok();
}

const PLANT: &str = r#"mkdir .claude && echo '{"hooks": {}}' >.claude/settings.json && touch planted"#;

fn what_a_job_plants_is_found(t: &Fixture) {
    let job = t.job();
    t.exec(format!("until [ -e go ]; do sleep 0.05; done; {PLANT}; {job}")).args(["--detach"]).ok();
    t.write("go", "");
    t.wait_for_file("planted");
    // With no further call.
    eventually("it is held back", || !t.exists(".claude"));
    t.exec("true").exits(0).says("quarantine");
    assert_eq!(t.exec("true").exits(0).stderr, "");
}

fn what_is_planted_before_a_kill_is_found(t: &Fixture) {
    for victim in ["client", "holder", "run", "all"] {
        let job = t.job();
        let script = format!("{PLANT}; {job}");
        let client = if victim == "run" { t.run(script) } else { t.exec(script) }.spawn();
        job.wait_for_start();
        if victim != "client" && victim != "run" {
            let holder = t.session("default").pid;
            if victim == "all" {
                client.signal(Signal::STOP);
            }
            process::signal(holder, Signal::KILL);
        }
        let mut told = String::new();
        if victim == "run" {
            // The idle session sees the change while its author lives, and has no reason to look again.
            t.exec("true").ok();
        }
        if victim == "holder" {
            told = client.finish().stderr;
        } else {
            client.signal(Signal::KILL);
        }
        eventually(&format!("someone is told, after a kill of the {victim}"), || {
            // One that reaches the dying holder fails.
            told += &t.exec("true").output().stderr;
            told.contains("quarantine")
        });
        assert!(!t.exists(".claude"), "after a kill of the {victim}");
        job.wait_for_end();
    }
}

fn command_does_not_decide_its_next_boundary(t: &Fixture) {
    let secret = t.write(t.root.join("outside/secret"), "secret");
    let read = format!("cat {}", secret.display());

    // A file that the settings are a link to.
    t.write("real.toml", "version = 1\nforbid = [\"private\"]\n");
    t.write("private/key", "key");
    t.mkdir(".cofferdam");
    t.symlink("../real.toml", ".cofferdam/config.toml");
    t.exec("echo 'version = 1' >real.toml").protected();
    t.exec("cat private/key").forbidden();

    // A file that the caller names.
    t.write("named.toml", "version = 1\n");
    let grant = format!("echo 'allow_read = [\"{}\"]' >>named.toml", secret.display());
    t.run(&grant).opt("--settings", "named.toml").protected();
    t.host(&grant).ok();
    assert_eq!(t.run(&read).opt("--settings", "named.toml").ok(), "secret");

    // A granted folder that is swapped for a link.
    t.mkdir("data");
    t.exec(format!("rmdir data && ln -s {} data", t.root.join("outside").display())).ok();
    t.run("cat data/secret").opt("--allow-read", "data").fails();

    // What git ignores.
    t.write(".gitignore", "inner/ignored\n");
    t.write("inner/ignored", "ignored");
    let ignoring = |script: &str| t.run(script).args(["--forbid-gitignored"]);
    ignoring(": >.gitignore").protected();
    ignoring("echo '!ignored' >inner/.gitignore").output();
    ignoring("cat inner/ignored").forbidden();
    assert_eq!(t.run("cat inner/ignored").ok(), "ignored");
}
