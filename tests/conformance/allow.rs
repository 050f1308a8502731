//! `cofferdam allow` widens live sessions, from outside them.

use crate::support::{Call, Fixture, WebServer};

cases![
    live_session_is_widened_at_once_and_nothing_ends[Everywhere, Namespaces, Tool("curl")],
    refused_hosts_are_shown_and_saved[Tool("curl"), Namespaces],
    other_projects_and_closed_commands_stay_closed[Tool("curl")],
    it_cannot_be_used_from_inside[Tool("curl")],
    bad_hosts_and_no_session_are_errors[OneTarget],
];

const NAMES: [&str; 2] = ["one.test", "two.test"];

fn start(t: &Fixture) {
    t.sandboxed("start").loopback_names(&NAMES).ok();
}

fn fetch(t: &Fixture, server: &WebServer, name: &str) -> Call {
    t.exec(format!("curl -sSf {}", server.url(name)))
}

fn live_session_is_widened_at_once_and_nothing_ends(t: &Fixture) {
    let (server, job) = (WebServer::start("hello"), t.job());
    start(t);
    t.exec(format!("kept=yes; {job} &")).opt("--shell", "main").ok();
    let mut running = t.exec("getent hosts three.test || echo refused; read go; getent hosts three.test").spawn();
    running.expect("refused");
    fetch(t, &server, "one.test").fails();
    t.exec("curl -sSf https://other.test")
        .fails()
        .says("refused a connection to other.test")
        .says("`cofferdam allow other.test`");
    t.cofferdam(["allow", "one.test", "three.test"]).ok();
    running.send("go\n");
    running.finish().exited(0);
    assert_eq!(fetch(t, &server, "one.test").ok(), "hello");
    fetch(t, &server, "two.test").fails().says("not on the allowlist");
    assert_eq!(t.exec("jobs -p | wc -l; echo $kept").opt("--shell", "main").ok(), "1\nyes\n");
    assert_eq!(t.cofferdam(["why", "one.test"]).json(0)["access"], "allowed");
    assert_eq!(server.connections(), 1);
}

fn refused_hosts_are_shown_and_saved(t: &Fixture) {
    let server = WebServer::start("hello");
    t.sandboxed("start")
        .loopback_names(&NAMES)
        .opt("--allow-domain", "one.test")
        .opt("--deny-domain", "never.test")
        .ok();
    t.exec("curl -sf http://never.test; curl -sf --noproxy '' http://localhost:9; true").ok();
    fetch(t, &server, "two.test").fails();
    let entry = format!("two.test:{}", server.port);
    let asked = || t.cofferdam(["allow", "--refused"]).output();
    crate::support::eventually("the refusal is listed", || asked().code == 125);
    assert_eq!(asked().says("nothing was allowed").stdout, format!("Commands were just refused:\n  {entry}\n"));
    fetch(t, &server, "two.test").fails();
    t.cofferdam(["allow", "--refused", "--yes", "--save"]).ok();
    assert_eq!(fetch(t, &server, "two.test").ok(), "hello");
    t.stop();
    let later = || t.run(format!("curl -sSf {}", server.url("two.test"))).loopback_names(&NAMES);
    assert_eq!(later().ok(), "hello");
    later().opt("--network", "none").fails();
    assert_eq!(t.list("."), [""; 0]);
    t.cofferdam(["allow", "--forget", &entry]).ok();
    later().fails();
}

fn other_projects_and_closed_commands_stay_closed(t: &Fixture) {
    let (server, other) = (WebServer::start("hello"), t.mkdir("../other"));
    start(t);
    t.sandboxed("start").loopback_names(&NAMES).dir(&other).ok();
    t.cofferdam(["allow", "one.test"]).ok();
    fetch(t, &server, "one.test").dir(&other).fails();
    fetch(t, &server, "one.test").opt("--network", "none").fails();
    assert_eq!(server.connections(), 0);
    assert_eq!(fetch(t, &server, "one.test").opt("--allow-read", &other).ok(), "hello");
}

fn it_cannot_be_used_from_inside(t: &Fixture) {
    let (server, binary) = (WebServer::start("hello"), t.binary());
    start(t);
    let script =
        format!("XDG_STATE_HOME='{}' '{}' allow --save one.test", t.root.join("state").display(), binary.display());
    t.exec(&script).opt("--allow-read", &binary).exits(125).says("cannot allow itself");
    fetch(t, &server, "one.test").fails();
    t.host(script).ok();
    fetch(t, &server, "one.test").ok();
}

fn bad_hosts_and_no_session_are_errors(t: &Fixture) {
    t.cofferdam(["allow", "one.test"]).refused("no live session");
    t.cofferdam(["allow", "--forget", "one.test"]).refused("not saved");
    for host in ["*", "*.com", "https://one.test/x"] {
        t.cofferdam(["allow", "--save", "one.test", host]).exits(125);
    }
    assert_eq!(t.cofferdam(["config"]).json(0)["network"]["value"], "none");
    assert_eq!(t.cofferdam(["allow", "--refused"]).ok(), "No host has been refused lately.\n");
}
