//! A session is what it was started as, and Cofferdam says what that is.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Fixture, process};

cases![
    killed_session_comes_back_the_same_or_not_at_all,
    killed_session_without_options_comes_back,
    first_commands_options_are_told,
    why_knows_what_the_sessions_commands_made[Namespaces],
];

fn kill(t: &Fixture, signal: Signal) {
    let holder = t.session("default").pid;
    let processes = process::tree(holder);
    process::signal(holder, signal);
    process::wait_for_end(&processes);
}

fn killed_session_comes_back_the_same_or_not_at_all(t: &Fixture) {
    let options = ["--read-only", "--env", "TOKEN=not-on-disk"];
    // systemd ends a unit with the first, and then with the second.
    for signal in [Signal::TERM, Signal::KILL] {
        t.sandboxed("start").args(options).ok();
        kill(t, signal);
        t.exec("touch file").refused("--read-only");
        t.sandboxed("start").refused("cofferdam stop");
        t.host(r#"grep -rl not-on-disk "$STATE/sockets""#).env("STATE", t.state()).exits(1);
    }
    t.exec("true").args(options).ok();
    t.exec("touch file").protected();

    kill(t, Signal::KILL);
    t.exec("touch file").refused("--read-only");
    t.stop();
    t.exec("touch file").ok();
}

fn killed_session_without_options_comes_back(t: &Fixture) {
    let with_image = |call: crate::support::Call| {
        call.without_image().env("COFFERDAM_SANDBOX_IMAGE", t.target.image().unwrap_or("host"))
    };
    with_image(t.sandboxed("start")).ok();
    kill(t, Signal::KILL);
    with_image(t.exec("touch file")).args(["--read-only"]).protected();
    with_image(t.exec("touch file")).ok();
}

fn first_commands_options_are_told(t: &Fixture) {
    let data = t.write(t.root.join("data/file"), "data");
    let (read, access) =
        (format!("cat {}", data.display()), |call: crate::support::Call| call.json(0)["access"].clone());
    let why = || t.sandboxed("why").args([&data]);
    assert_eq!(access(why()), "forbidden");

    let first =
        t.exec(&read).opt("--allow-read", &data).args(["--env", "TOKEN=hidden", "--allow-domain", "example.com"]);
    first.clone().exits(0).says("--allow-read").says("cofferdam stop");
    assert_eq!(first.exits(0).stderr, "");
    assert_eq!(t.exec(&read).ok(), "data");

    assert_eq!(access(why()), "read_only");
    assert_eq!(access(why().opt("--forbid", &data)), "forbidden");
    assert_eq!(access(why().opt("--session", "other")), "forbidden");
    assert_eq!(access(t.sandboxed("why").args(["example.com"])), "allowed");
    let config = t.sandboxed("config").json(0);
    assert_eq!((&config["allow_read"]["value"], &config["live_session"]), (&json!([data]), &json!("default")));
    let listed = t.cofferdam(["ps"]).ok();
    assert!(listed.contains(&format!("--allow-read {}", data.display())) && !listed.contains("hidden"), "{listed}");
    t.sandboxed("config").opt("--pids", "99").exits(0).says("a new session");

    t.stop();
    assert_eq!(access(why()), "forbidden");
}

fn why_knows_what_the_sessions_commands_made(t: &Fixture) {
    t.exec("echo A=1 >.env.test").ok();
    assert_eq!(t.exec("cat .env.test").ok(), "A=1\n");
    assert_eq!(t.sandboxed("why").args(["./.env.test"]).json(0)["access"], "read_write");
}
