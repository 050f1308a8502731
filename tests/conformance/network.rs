//! The allowlist: what it lets through, how it refuses, and what it does with bad input.

use serde_json::json;

use crate::support::{Call, Fixture, WebServer, eventually};

cases![
    entries_decide_by_name_and_port[Everywhere, Tool("curl")],
    refusal_is_explained_and_reaches_nobody[Tool("curl")],
    name_of_a_local_address_needs_that_address_listed[Tool("curl")],
    bad_requests_harm_nothing[Tool("curl"), Tool("python3")],
    stalled_connections_hold_up_nothing[Tool("curl"), Tool("python3")],
    connections_are_bounded[Provider("linux"), Unprivileged, Tool("curl"), Tool("python3")],
    why_explains_a_host,
    invalid_entries_stop_the_run,
];

/// Allows `allowed.test`. Both it and `refused.test` are the host's loopback.
pub fn allowing(call: Call) -> Call {
    call.loopback_names(&["allowed.test", "refused.test"]).opt("--allow-domain", "allowed.test")
}

fn entries_decide_by_name_and_port(t: &Fixture) {
    let [server, other] = [WebServer::start("hello"), WebServer::start("other")];
    let allowed = ["exact.test", "EXACT.Test", "exact.test.", "a.wild.test", "a.b.wild.test", "xn--bcher-kva.test"];
    let refused = ["sub.exact.test", "inexact.test", "wild.test", "notwild.test", "denied.wild.test"];
    t.sandboxed("start")
        .loopback_names(&["exact.test", "a.wild.test", "a.b.wild.test", "bücher.test", "port.test"])
        .loopback_names(&refused)
        .args(["--allow-domain", "Exact.test", "--allow-domain", "*.wild.test", "--allow-domain", "bücher.test"])
        .args(["--allow-domain", "denied.wild.test", "--deny-domain", "denied.wild.test"])
        .opt("--allow-domain", format!("port.test:{}", server.port))
        .opt("--deny-domain", format!("a.wild.test:{}", other.port))
        .ok();
    let statuses = |server: &WebServer, hosts: &[&str]| {
        let urls: Vec<_> = hosts.iter().map(|host| format!("-o /dev/null {}", server.url(host))).collect();
        t.exec(format!("curl -sS -w '%{{http_code}} ' {}", urls.join(" "))).ok()
    };
    assert_eq!(statuses(&server, &refused), "403 ".repeat(refused.len()));
    assert_eq!(statuses(&other, &["port.test", "a.wild.test"]), "403 403 ");
    assert_eq!([server.connections(), other.connections()], [0, 0]);

    assert_eq!(statuses(&server, &allowed), "200 ".repeat(allowed.len()));
    assert_eq!(statuses(&server, &["port.test"]), "200 ");
    assert_eq!(statuses(&other, &["exact.test"]), "200 ");
}

fn refusal_is_explained_and_reaches_nobody(t: &Fixture) {
    let server = WebServer::start("hello");
    let url = server.url("refused.test");
    allowing(t.sandboxed("start")).ok();

    let output = t.exec(format!("curl -si {url} {url}")).exits(0);
    let (head, body) = output.stdout.split_once("\r\n\r\n").unwrap_or_default();
    assert!(head.contains(" 403 ") && body.contains("refused.test") && body.contains("allow"), "{output}");
    let lines: Vec<_> = output.stderr.lines().collect();
    let is_remedy = |line: &str| line.starts_with("cofferdam: ") && line.contains("--allow-domain refused.test");
    assert!(matches!(lines[..], [line] if is_remedy(line)), "{output}");

    let with_port = format!("refused.test:{}", server.port);
    let mut ways = vec![("", &with_port[..]), ("-p", &with_port), ("-x socks5h://${ALL_PROXY#*://}", &with_port)];
    if t.target.os == "linux" {
        ways.push(("--noproxy '*'", "refused.test"));
    }
    for (way, target) in ways {
        let result = t.exec(format!("! curl -fs {way} {url}")).json(0);
        let denials = result["denials"].as_array().unwrap();
        assert!(matches!(&denials[..], [one] if one["kind"] == "network" && one["target"] == target), "{result}");
        assert!(denials[0]["remedy"].as_str().unwrap().contains("--allow-domain refused.test"), "{result}");
    }
    assert_eq!(server.connections(), 0);

    let result = t.exec(format!("curl -fsS {}", server.url("allowed.test"))).json(0);
    assert_eq!([&result["stdout"], &result["stderr"], &result["denials"]], [&json!("hello"), &json!(""), &json!([])]);
    assert_eq!(allowing(t.run(format!("curl -fsS {url}"))).opt("--allow-domain", "refused.test").ok(), "hello");
}

fn name_of_a_local_address_needs_that_address_listed(t: &Fixture) {
    let server = WebServer::start("hello");
    let ask = || {
        let script = format!("curl -fsS --noproxy '' {}", server.url("localhost"));
        t.run(script).opt("--allow-domain", "localhost")
    };
    ask().fails().says("localhost");
    assert_eq!(server.connections(), 0);
    assert_eq!(ask().opt("--allow-domain", format!("127.0.0.1:{}", server.port)).ok(), "hello");
}

const CONNECT_TO_PROXY: &str = r#"
import os, socket, sys, urllib.parse
proxy = urllib.parse.urlsplit(os.environ["HTTP_PROXY"])
target = sys.argv[1].encode()
def send(request):
    client = socket.create_connection((proxy.hostname, proxy.port))
    client.sendall(request)
    return client
"#;

const BAD_REQUESTS: &str = r#"
for request in [
    b"", b"\r\n\r\n", b"\xff" * 300, b"GET\r\n\r\n", b"GET / HTTP/1.1\r\n\r\n", b"GET http:// HTTP/1.1\r\n\r\n",
    b"CONNECT allowed.test:99999 HTTP/1.1\r\n\r\n", b"CONNECT allowed.test:0 HTTP/1.1\r\n\r\n",
    b"CONNECT \x1b[2J" + target + b" HTTP/1.1\r\n\r\n", b"CONNECT " + b"a" * 5000 + target + b" HTTP/1.1\r\n\r\n",
    b"GET http://" + target + b"/ HTTP/1.1\r\nBig: " + b"a" * 2000000 + b"\r\n\r\n",
    b"\x05", b"\x05\x00", b"\x05\x01\x00\x05\x01\x00\x09", b"\x05\x01\x00\x05\x01\x00\x03\x00\x00\x50",
    b"\x05\x01\x00\x05\x01\x00\x03\x0eallowed.test\x00x\x00\x50", b"\x05\x01\x00\x05\x01\x00\x03\xffshort",
]:
    try:
        client = send(request)
        client.shutdown(socket.SHUT_WR)
        answer = client.makefile("rb").read()
    except OSError:
        continue
    assert b" 200 " not in answer and not answer.startswith(b"\x05\x00\x05\x00"), (request[:80], answer)
"#;

fn bad_requests_harm_nothing(t: &Fixture) {
    let server = WebServer::start("hello");
    allowing(t.sandboxed("start")).ok();
    let session = t.session("default");
    t.write("bad.py", [CONNECT_TO_PROXY, BAD_REQUESTS].concat());
    let output = t.exec(format!("python3 bad.py allowed.test:{}", server.port)).exits(0);
    assert!(!output.stderr.contains('\x1b') && output.stderr.len() < 4096, "{output}");
    assert_eq!(server.connections(), 0);

    assert_eq!(t.exec(format!("curl -fsS {}", server.url("allowed.test"))).ok(), "hello");
    assert_eq!(t.session("default"), session);
}

/// Half a request, an answer that never comes, and one that is never read.
const STALLS: &str = r#"
held = [send(b"GET http://")]
for path in b"/silent", b"/zeros/100000000000":
    held.append(send(b"GET http://" + target + path + b" HTTP/1.1\r\nHost: " + target + b"\r\n\r\n"))
held[-1].recv(1)
print("stalled", flush=True)
sys.stdin.read()
"#;

fn stalled_connections_hold_up_nothing(t: &Fixture) {
    let server = WebServer::start("hello");
    allowing(t.sandboxed("start")).ok();
    t.write("stall.py", [CONNECT_TO_PROXY, STALLS].concat());
    let mut stalled = t.exec(format!("python3 stall.py allowed.test:{}", server.port)).spawn();
    stalled.expect("stalled");
    eventually("both requests have arrived", || server.heads().len() == 2);

    let download = format!("curl -fsS {}/zeros/8000000 | wc -c", server.url("allowed.test"));
    assert_eq!(t.exec(download).ok().trim(), "8000000");
    stalled.send_last(Vec::new());
    stalled.finish().exited(0);
    eventually("the abandoned connections are closed", || server.is_idle());
}

/// Opens tunnels until one is closed instead, and prints how many it got.
const CROWD: &str = r#"
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
held = []
try:
    while len(held) < 900:
        client = send(b"CONNECT " + target + b" HTTP/1.1\r\n\r\n")
        if b" 200 " not in client.recv(1000):
            break
        held.append(client)
except ConnectionError:
    pass
print(len(held), "held", flush=True)
sys.stdin.read()
"#;

fn connections_are_bounded(t: &Fixture) {
    let server = WebServer::start("hello");
    allowing(t.sandboxed("start")).ok();
    t.write("crowd.py", [CONNECT_TO_PROXY, CROWD].concat());
    let mut crowd = t.exec(format!("python3 crowd.py allowed.test:{}", server.port)).spawn();
    crowd.expect(" held");
    assert_eq!(t.exec("echo alive").ok(), "alive\n");
    crowd.send_last(Vec::new());
    assert_eq!(crowd.finish().stdout, "512 held\n");

    eventually("the connections are closed", || server.is_idle());
    assert_eq!(t.exec(format!("curl -fsS {}", server.url("allowed.test"))).ok(), "hello");
}

fn why_explains_a_host(t: &Fixture) {
    let why = |args: &[&str]| {
        t.sandboxed("why")
            .loopback_names(&["a.wild.test", "denied.wild.test", "port.test", "refused.test"])
            .args(["--allow-domain", "*.wild.test", "--allow-domain", "port.test:443"])
            .args(["--deny-domain", "denied.wild.test"])
            .args(args)
    };
    for (host, access, mentions) in [
        ("a.wild.test", "allowed", "*.wild.test"),
        ("port.test:443", "allowed", "port.test:443"),
        ("port.test:80", "forbidden", "--allow-domain port.test"),
        ("denied.wild.test", "forbidden", "--deny-domain"),
        ("refused.test", "forbidden", "--allow-domain refused.test"),
    ] {
        let answer = why(&[host]).json(0);
        assert!(answer["access"] == access && answer.to_string().contains(mentions), "{host}: {answer}");
    }
    assert!(why(&["refused.test"]).ok().contains("--allow-domain refused.test"));

    t.write("a.wild.test", "a file");
    assert_eq!(why(&["a.wild.test"]).json(0)["access"], "read_write");
    assert_eq!(why(&["--host", "a.wild.test"]).json(0)["access"], "allowed");
    assert_eq!(t.session_folders(), [""; 0]);
}

fn invalid_entries_stop_the_run(t: &Fixture) {
    for (option, value, advice) in [
        ("--allow-domain", "https://allowed.test/", "write just allowed.test"),
        ("--allow-domain", "*.test", "*.example.com"),
        ("--allow-domain", "*", "open"),
        ("--allow-domain", "allowed.test:99999", ":PORT"),
        ("--deny-domain", "a.*.test", "*.example.com"),
        ("--add-host", "allowed.test", "NAME:IP"),
        ("--publish", "80/udp", "HOST_PORT"),
        ("--allow-host-port", "0", "--allow-host-port"),
    ] {
        let output = t.run("touch ran").opt(option, value).exits(125);
        assert!(output.stderr.contains(advice) && !t.exists("ran"), "{output}");
    }
    t.run("touch ran").opt("--allow-domain", "allowed.test").opt("--deny-domain", "*").ok();
    assert!(t.exists("ran"));
}
