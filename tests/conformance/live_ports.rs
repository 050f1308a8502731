//! Ports of a live session: opening them, and being told which to open.

use std::net::TcpListener;

use crate::support::{Fixture, WebServer, eventually, free_port};

cases![
    server_is_announced_once_and_published_live[Everywhere, Namespaces, Tool("python3"), Tool("curl")],
    hosts_port_is_named_and_opened_live[Namespaces, Tool("curl")],
    taken_port_gives_way_to_another[Namespaces, Tool("python3"), Tool("curl")],
    port_that_commands_reach_is_never_published[Provider("linux")],
    no_session_is_an_error[OneTarget],
];

fn serve(t: &Fixture, port: u16) {
    t.write("index.html", "hello");
    t.exec(format!("python3 -m http.server --bind 127.0.0.1 {port}")).args(["--detach"]).ok();
}

fn page(t: &Fixture, address: &str) -> String {
    t.host(format!("curl -s http://{address}")).output().stdout
}

fn server_is_announced_once_and_published_live(t: &Fixture) {
    let port = free_port();
    serve(t, port);
    let line = format!("cofferdam allow --publish {port}");
    eventually("the port is announced", || t.exec("true").output().stderr.contains(&line));
    assert_eq!(t.exec("sleep 1.2").exits(0).stderr, "");
    assert_eq!(page(t, &format!("127.0.0.1:{port}")), "");
    for _ in 0..2 {
        assert!(t.cofferdam(line.split(' ').skip(1)).ok().contains(&format!("http://127.0.0.1:{port}")));
        assert_eq!(page(t, &format!("127.0.0.1:{port}")), "hello");
    }
    t.stop();
    TcpListener::bind(("127.0.0.1", port)).unwrap();
}

fn hosts_port_is_named_and_opened_live(t: &Fixture) {
    let (server, other) = (WebServer::start("hello"), WebServer::start("other"));
    let fetch = |server: &WebServer| t.exec(format!("curl -sS {} 2>&1 | tail", server.url("localhost")));
    fetch(&server).exits(0).says(&format!("cofferdam allow --host-port {}", server.port));
    assert_eq!(server.connections(), 0);
    assert!(t.exec(format!("curl -sS http://localhost:{}", free_port())).fails().hints().is_empty());

    t.cofferdam(["allow", "--host-port", &server.port.to_string()]).ok();
    assert_eq!(fetch(&server).ok(), "hello");
    assert_eq!(fetch(&server).opt("--protect", "anything").ok(), "hello");
    assert_ne!(fetch(&server).opt("--network", "none").opt("--deny-domain", "a.test").ok(), "hello");
    assert_ne!(fetch(&other).ok(), "other");
    t.cofferdam(["allow", &format!("localhost:{}", other.port)]).ok();
    assert_eq!(fetch(&other).ok(), "other");
}

fn taken_port_gives_way_to_another(t: &Fixture) {
    let taken = WebServer::start("somebody else's");
    let warned = t.sandboxed("start").opt("--publish", taken.port.to_string()).exits(0).says("is taken").stderr;
    let address = warned.lines().find(|line| line.contains("is taken")).unwrap().rsplit(' ').next().unwrap();
    serve(t, taken.port);
    eventually("the server answers", || page(t, address) == "hello");
    assert_eq!(page(t, &format!("127.0.0.1:{}", taken.port)), "somebody else's");
}

/// Or a secret for that port of the host would go to a command's own server.
fn port_that_commands_reach_is_never_published(t: &Fixture) {
    let port = free_port().to_string();
    let start = t.sandboxed("start").opt("--secret", format!("KEY@localhost:{port}")).env("KEY", "hunter2-hunter2");
    start.opt("--publish", format!("{port}:8000")).exits(0).says("is taken");
    t.stop();
    t.sandboxed("start").opt("--publish", format!("{port}:8000")).ok();
    t.cofferdam(["allow", "--host-port", &port]).refused("leads back inside");
}

fn no_session_is_an_error(t: &Fixture) {
    t.cofferdam(["allow", "--publish", "8000"]).refused("no live session");
    t.cofferdam(["allow", "--host-port", "5432"]).refused("--allow-host-port");
    t.cofferdam(["allow", "localhost"]).refused("--host-port");
    t.cofferdam(["allow", "--save", "localhost:5432"]).refused("allow_host_port");
}
