//! Ports in both directions, and the networks other than the allowlist.

use std::net::{Ipv4Addr, TcpStream};

use crate::network::allowing;
use crate::support::{Fixture, WebServer, eventually, free_port};

cases![
    only_the_allowed_host_port_answers[Everywhere, Namespaces, Tool("curl")],
    published_port_lasts_as_long_as_the_session[Everywhere, Namespaces, Tool("curl"), Tool("python3")],
    a_later_command_publishes_for_its_own_life[Namespaces, Tool("curl"), Tool("python3")],
    open_relays_every_name_but_not_loopback[NativeLinux, Tool("curl")],
    open_keeps_to_deny_entries[Tool("curl")],
    host_network_is_shared_with_a_warning[Namespaces, Tool("curl")],
    engine_networks_are_joined[Engine, Root],
    relay_leaves_the_user_unprivileged[NativeLinux],
    named_network_needs_an_engine[NativeLinux],
    one_command_can_have_another_network[Namespaces, Tool("curl")],
];

fn only_the_allowed_host_port_answers(t: &Fixture) {
    let [allowed, other] = [WebServer::start("hello"), WebServer::start("other")];
    let script = format!(
        "curl -fsS {} {} && ! curl -fs {other} && ! curl -fs --noproxy '' {other}",
        allowed.url("localhost"),
        allowed.url("127.0.0.1"),
        other = other.url("localhost")
    );
    let call = t.run(script).opt("--allow-host-port", allowed.port.to_string());
    for call in [call.clone(), call.clone().opt("--network", "none"), allowing(call)] {
        assert_eq!(call.ok(), "hellohello");
    }
    assert_eq!(other.connections(), 0);
}

fn published_port_lasts_as_long_as_the_session(t: &Fixture) {
    let port = free_port();
    let fetch = t.host(format!("curl -fsS http://127.0.0.1:{port}/page"));
    t.write("page", "from inside");
    t.sandboxed("start").opt("--publish", format!("{port}:8000")).ok();
    // Nothing listens inside yet.
    fetch.clone().fails();

    let mut server = t.exec("exec python3 -u -m http.server --bind 127.0.0.1 8000").spawn();
    server.expect("Serving");
    assert_eq!(fetch.ok(), "from inside");
    let listeners = t.read("/proc/net/tcp");
    let on_loopback = format!("0100007F:{port:04X} 00000000:0000 0A");
    assert!(listeners.contains(&on_loopback), "{listeners}");

    t.stop();
    eventually("the port is closed", || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err());
}

fn a_later_command_publishes_for_its_own_life(t: &Fixture) {
    let [sessions, own] = [free_port(), free_port()];
    t.write("page", "from inside");
    t.sandboxed("start").opt("--publish", sessions.to_string()).ok();
    let server = t.exec("python3 -m http.server --bind 127.0.0.1 8000").args(["--detach"]);
    server.opt("--publish", sessions.to_string()).opt("--publish", format!("{own}:8000")).ok();
    let fetch = t.host(format!("curl -fsS http://127.0.0.1:{own}/page"));
    eventually("the server answers", || fetch.clone().output().stdout == "from inside");
    t.cofferdam(["job", "stop", "1"]).ok();
    eventually("the port is closed", || TcpStream::connect((Ipv4Addr::LOCALHOST, own)).is_err());
    assert!(TcpStream::connect((Ipv4Addr::LOCALHOST, sessions)).is_ok());
}

fn open_relays_every_name_but_not_loopback(t: &Fixture) {
    let [server, local] = [WebServer::start("hello"), WebServer::start("local")];
    let script = format!(
        "curl -fsS {} && ! curl -fs {local} && ! curl -fs --noproxy '' {local}",
        server.url("any.test"),
        local = local.url("localhost")
    );
    let call = t.run(script).loopback_names(&["any.test"]);
    call.clone().fails();
    assert_eq!(server.connections(), 0);
    assert_eq!(call.opt("--network", "open").ok(), "hello");
    assert_eq!(local.connections(), 0);
}

fn open_keeps_to_deny_entries(t: &Fixture) {
    let [server, denied] = [WebServer::start("hello"), WebServer::start("denied")];
    let output = t
        .run(format!("curl -fsS {} && curl -fsS {}", server.url("any.test"), denied.url("denied.test")))
        .loopback_names(&["any.test", "denied.test"])
        .args(["--network", "open", "--deny-domain", "denied.test"])
        .fails()
        .says("denied.test");
    assert_eq!((&output.stdout[..], denied.connections()), ("hello", 0));
}

fn host_network_is_shared_with_a_warning(t: &Fixture) {
    let server = WebServer::start("hello");
    let fetch = format!("curl -fsS {}", server.url("127.0.0.1"));
    t.run(&fetch).fails();
    assert_eq!(server.connections(), 0);

    let started = t.sandboxed("start").opt("--network", "host").exits(0).says("network");
    assert_eq!(started.stderr.contains("--allow-host-port"), t.target.is_rootless_docker(), "{started}");
    // To Docker, the host is wherever its daemon runs.
    if t.target.provider == "docker" {
        assert_eq!(networks_of(t), "host");
    } else {
        assert_eq!(t.exec(fetch).ok(), "hello");
    }
}

/// The engine's networks that the default session's container is in.
fn networks_of(t: &Fixture) -> String {
    let container = t.containers(&t.session("default").id).remove(0);
    let names = "{{range $name, $_ := .NetworkSettings.Networks}}{{$name}}{{end}}";
    t.engine(["inspect", "--format", names, &container]).ok().trim().into()
}

struct EngineNetwork<'a>(&'a Fixture, String);

impl Drop for EngineNetwork<'_> {
    fn drop(&mut self) {
        self.0.cofferdam(["stop", "--all"]).output();
        self.0.engine(["network", "rm", &self.1]).output();
    }
}

fn engine_networks_are_joined(t: &Fixture) {
    let name = format!("cofferdam-test-{}", std::process::id());
    t.run("true").opt("--network", &name).refused(&name);

    t.engine(["network", "create", "--internal", &name]).ok();
    let _network = EngineNetwork(t, name.clone());
    let bridge = if t.target.provider == "docker" { "bridge" } else { "podman" };
    for (asked, joined) in [(&name[..], &name[..]), ("open", bridge)] {
        t.sandboxed("start").opt("--network", asked).ok();
        assert_eq!(networks_of(t), joined);
        t.stop();
    }
}

fn relay_leaves_the_user_unprivileged(t: &Fixture) {
    let call = t.run("id; grep -hE '^(Cap|NoNewPrivs)' /proc/self/status /proc/1/status; stat -c %u:%g . ~");
    assert_eq!(allowing(call.clone()).ok(), call.ok());
}

fn named_network_needs_an_engine(t: &Fixture) {
    t.run("true").opt("--network", "backend").refused("backend");
}

fn one_command_can_have_another_network(t: &Fixture) {
    let server = WebServer::start("hello");
    let fetch = || t.exec(format!("curl -fsS {}", server.url("allowed.test")));
    t.start();
    assert_eq!(allowing(fetch()).ok(), "hello");
    fetch().fails();
    t.stop();

    allowing(t.sandboxed("start")).ok();
    fetch().opt("--network", "none").fails();
    assert_eq!(server.connections(), 1);
    assert_eq!(fetch().ok(), "hello");
}
