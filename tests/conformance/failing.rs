//! An error is never taken for "nothing there", and every call leaves one entry in the log.

use serde_json::Value;

use crate::faults::{expect_no_trace, kill_holder};
use crate::support::{Fixture, eventually, process};

cases![
    a_later_call_is_refused_what_none_cannot_enforce[OneTarget],
    a_match_below_a_very_long_path_is_not_readable,
    a_match_in_a_folder_that_cannot_be_listed_is_not_readable[Unprivileged],
    a_git_config_that_cannot_be_read_is_refused,
    another_programs_sandbox_variable_is_passed_over[OneTarget],
    odd_lines_of_an_ignore_file_do_not_stop_the_rest,
    huge_files_are_read_or_refused_at_once[Slow, OneTarget],
    a_killed_holders_commands_are_logged_once,
    calls_that_fail_before_they_start_are_logged_once[OneTarget],
    a_holder_ends_with_its_state_folder,
    a_deleted_projects_session_can_be_stopped,
    the_trace_shows_decisions_and_no_secret,
];

fn log(t: &Fixture) -> Vec<Value> {
    t.cofferdam(["log", "--json"]).ok().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn a_later_call_is_refused_what_none_cannot_enforce(t: &Fixture) {
    t.sandboxed("start").unconfined().ok();
    let exec = || t.exec("echo ran").without_env("COFFERDAM_SANDBOX");
    assert_eq!(exec().ok(), "ran\n");
    let flags: [&[&str]; 6] = [
        &["--network", "none"],
        &["--allow-domain", "a.test"],
        &["--deny-domain", "a.test"],
        &["--forbid", "x"],
        &["--read-only"],
        &["--sandbox"],
    ];
    for flag in flags {
        exec().args(flag).refused(flag[0]);
        exec().args(flag).args(["--detach"]).refused(flag[0]);
    }
    t.cofferdam(["start", "--network", "none"]).without_env("COFFERDAM_SANDBOX").refused("--network");
}

fn a_match_below_a_very_long_path_is_not_readable(t: &Fixture) {
    let descend = |step: &str| format!("n=$(printf %0200d 0); for i in $(seq 25); do {step} cd -P $n || exit 9; done");
    t.host(format!("bash -c '{}; echo secret > key.pem'", descend("mkdir $n;"))).ok();
    let read = t.run(format!("{}; cat key.pem", descend("")));
    assert_eq!(t.host(format!("bash -c '{}; cat key.pem'", descend(""))).ok(), "secret\n");
    read.clone().forbidden();
    read.opt("--forbid", "**/*.pem").forbidden();
}

fn a_match_in_a_folder_that_cannot_be_listed_is_not_readable(t: &Fixture) {
    t.write("keys/key.pem", "secret");
    t.host("chmod 311 keys").ok();
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(t.path("keys"), Some(0), Some(0)).unwrap();
    }
    assert_eq!(t.host("cat keys/key.pem").ok(), "secret");
    t.run("cat keys/key.pem").opt("--forbid", "**/*.pem").forbidden();
    t.host("chmod 755 keys").output();
}

fn a_git_config_that_cannot_be_read_is_refused(t: &Fixture) {
    t.repository(".");
    t.mkdir("hooks");
    let usual = t.read(".git/config") + "[core]\nhooksPath = hooks\n";
    let write_hook = || t.run("echo x > hooks/pre-commit");
    t.write(".git/config", &usual);
    write_hook().protected();
    for rest in ["# padding\n".repeat(500_000), "[broken\n".into(), "[include]\npath = more\n".into()] {
        t.write(".git/more", "[broken\n");
        t.write(".git/config", usual.clone() + &rest);
        write_hook().refused("cannot tell which hooks");
    }
    t.write(".git/config", &usual);
    t.write(t.home.join(".gitconfig"), "[broken\n");
    write_hook().refused("your own git config");
    assert_eq!(t.list("hooks"), [""; 0]);
}

fn another_programs_sandbox_variable_is_passed_over(t: &Fixture) {
    for (name, value) in [("SANDBOX_ENV", "true"), ("SANDBOX_ENV", "staging"), ("SANDBOX_FLAGS", "beta,debug")] {
        t.run("true").env(name, value).exits(0).says("another program");
        t.write(".env", format!("{name}={value}\n"));
        t.run("true").exits(0).says("another program");
        t.write(".env", "");
    }
}

fn odd_lines_of_an_ignore_file_do_not_stop_the_rest(t: &Fixture) {
    let names = ["secret", "a.{js", "b.js", "z-a]["];
    names.iter().for_each(|name| drop(t.write(name, "text")));
    t.write(".cofferdamignore", b"# caf\xe9\n*.{js\n[z-a]\nsecret\nends\\\n");
    assert_eq!(t.run("cat b.js").ok(), "text");
    t.run("cat secret").forbidden();
    t.run("cat a.{js").forbidden();
}

/// The watchdog ends a case that takes minutes, and the limit on memory one that takes hundreds of MB.
fn huge_files_are_read_or_refused_at_once(t: &Fixture) {
    let run = || t.run("true").through(["sh", "-c", r#"ulimit -d 250000 2>/dev/null; exec "$@""#, "sh"]);
    let many = |count, line: fn(usize) -> String| (0..count).map(line).collect::<String>();
    t.repository(".");
    let usual = t.read(".git/config");
    for lines in
        [many(100_000, |n| format!("key{n} = 1\n")), many(100_000, |n| format!("[branch \"b{n}\"]\nremote=o\n"))]
    {
        t.write(".git/config", usual.clone() + &lines);
        run().ok();
    }
    t.write(".git/config", usual);

    let rule =
        |n| format!("[[rule]]\ntoolName='*'\ndecision='deny'\npriority=1\ncommandRegex='(\\w{{1,100}}){{1,50}}x{n}'\n");
    t.write(".cofferdam/policies/rules.toml", many(500, rule));
    run().refused("over the limit");
    t.write(".cofferdam/policies/rules.toml", many(5, rule));
    run().ok();

    t.write(".cofferdamignore", many(45_000, |n| format!("**/a*b{n}*c/*.d\n")));
    run().refused("over the limit");
    t.write(
        ".cofferdamignore",
        many(3_000, |n| format!("**/a*b{n}*c/*.d\n")) + &many(30_000, |n| format!("folder/name{n}\nn{n}/\n")),
    );
    run().ok();

    t.write(".cofferdam/config.toml", format!("memory = '{}'", "x".repeat(500_000)));
    assert!(run().refused("config.toml:1").stderr.len() < 2000);
}

fn a_killed_holders_commands_are_logged_once(t: &Fixture) {
    let (session, [job, command]) = (t.start(), [t.job(), t.job()]);
    t.exec("echo finished").ok();
    t.exec(job.to_string()).args(["--detach"]).ok();
    let client = t.exec(command.to_string()).spawn();
    command.wait_for_start();
    kill_holder(&session);
    client.finish().exited(125);

    let expected = [("echo finished".to_owned(), "exited"), (job.to_string(), "lost"), (command.to_string(), "lost")];
    for _ in 0..2 {
        let entries = log(t);
        let seen: Vec<_> = entries
            .iter()
            .map(|it| (it["command"].as_str().unwrap().to_owned(), it["reason"].as_str().unwrap()))
            .collect();
        assert_eq!(seen, expected);
        t.cofferdam(["prune"]).ok();
    }
}

fn calls_that_fail_before_they_start_are_logged_once(t: &Fixture) {
    let unknown_image = ["--image", "no such name"];
    let fail = |line: &str| {
        t.run(format!("{line} run")).args(unknown_image).exits(125);
        t.exec(format!("{line} exec")).args(unknown_image).exits(125);
        t.exec(format!("{line} job")).args(unknown_image).args(["--detach"]).exits(125);
    };
    fail("no session");
    t.start();
    fail("live session");
    let entries = log(t);
    let commands: Vec<_> = entries.iter().map(|entry| entry["command"].as_str().unwrap()).collect();
    let expected = ["no session", "live session"].map(|line| ["run", "exec", "job"].map(|how| format!("{line} {how}")));
    assert_eq!(commands, expected.concat());
    assert!(entries.iter().all(|it| it["exit_code"] == 125 && it["error"].as_str().unwrap().contains("image")));
}

fn a_holder_ends_with_its_state_folder(t: &Fixture) {
    for removal in
        [r#"mv "$XDG_STATE_HOME" ../moved"#, r#"chmod -R u+rwx "$XDG_STATE_HOME"; rm -rf "$XDG_STATE_HOME"; true"#]
    {
        let (session, job) = (t.start(), t.job());
        t.exec(format!("{job} &")).ok();
        job.wait_for_start();
        let processes = process::tree(session.pid);
        t.host(removal).ok();
        job.wait_for_end();
        expect_no_trace(t, &processes, &[session.id]);
    }
}

fn a_deleted_projects_session_can_be_stopped(t: &Fixture) {
    let binary = t.binary();
    for stop in [r#"cd / && "$0" stop -C "$OLDPWD""#, r#""$0" stop"#] {
        t.mkdir(&t.project);
        let session = t.start();
        t.host(format!(r#"rmdir "$PWD" && {stop}"#)).args([&binary]).ok();
        process::wait_for_none(|it| it.pid == session.pid);
        eventually("its folder is gone", || t.session_folders().is_empty());
    }
    t.mkdir(&t.project);
    t.cofferdam(["stop", "-C", "never-there"]).refused("cannot open the workspace");
}

fn the_trace_shows_decisions_and_no_secret(t: &Fixture) {
    let exec = || t.exec("test -n hunter2222").env("MY_TOKEN", "hunter2222").opt("--env", "OTHER=swordfish");
    let first = exec().args(["-vv"]).exits(0);
    let later = exec().env("COFFERDAM_LOG", "debug").exits(0);
    for decision in ["starting a session", "drew the boundary", "exposure=Write"] {
        assert!(first.stderr.contains(decision), "{decision}\n{first}");
    }
    for output in [first, later] {
        assert!(!output.stderr.contains("hunter2222") && !output.stderr.contains("swordfish"), "{output}");
        assert_eq!(output.says("judged command=\"test -n [redacted]\" decision=allow").says("took=").stdout, "");
    }
    assert_eq!(exec().exits(0).stderr, "");
}
