//! The user's own proxy, behind the allowlist.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use crate::network::allowing;
use crate::support::{Fixture, WebServer, eventually};

cases![
    hosts_proxy_gets_only_allowed_requests[Tool("curl")],
    hosts_socks_proxy_is_used[Tool("curl")],
    proxy_command_serves_for_the_sessions_life[Tool("curl"), Tool("python3")],
];

fn hosts_proxy_gets_only_allowed_requests(t: &Fixture) {
    let [proxy, server] = [WebServer::start("proxied"), WebServer::start("direct")];
    let address = format!("http://ada:hunter%402@127.0.0.1:{}", proxy.port);
    let encoded = "YWRhOmh1bnRlckAy";
    let with_proxy = |call: crate::support::Call| {
        call.env("HTTP_PROXY", &address).env("https_proxy", &address).env("NO_PROXY", "other.test,.near.test")
    };
    let exec = |script: &str| with_proxy(t.exec(script));
    with_proxy(allowing(t.sandboxed("start")))
        .loopback_names(&["a.near.test"])
        .opt("--allow-domain", "a.near.test")
        .ok();

    let refused = server.url("refused.test");
    exec(&format!("curl -fsS {refused} || curl -fsSp {refused}")).fails().says("refused.test");
    assert_eq!(exec(&format!("curl -fsS {}", server.url("a.near.test"))).ok(), "direct");
    assert_eq!(proxy.connections(), 0);

    let allowed = server.url("allowed.test");
    let output = exec(&format!("curl -fsSv {allowed} && curl -fsSvp {allowed} && env")).exits(0);
    assert!(output.stdout.starts_with("proxiedproxied"), "{output}");
    let heads = proxy.heads();
    let is_signed = |head: &&String| head.contains("allowed.test") && head.contains(&format!("Basic {encoded}"));
    assert_eq!(heads.iter().filter(is_signed).count(), 2, "{heads:#?}");

    let mut inside = output.stdout + &output.stderr;
    if t.target.os == "linux" {
        inside += &exec("cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; true").ok();
    }
    assert!(!inside.contains("hunter") && !inside.contains(encoded), "{inside}");
    assert!(matches!(&server.heads()[..], [head] if !head.contains(encoded)), "{:#?}", server.heads());
}

fn hosts_socks_proxy_is_used(t: &Fixture) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = format!("socks5h://ada:hunter2@{}", listener.local_addr().unwrap());
    let proxy = std::thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        let replies: [&[u8]; 4] =
            [&[5, 2], &[1, 0], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0], b"HTTP/1.0 200 OK\r\n\r\nproxied"];
        replies.map(|reply| {
            let mut heard = [0; 4096];
            let length = client.read(&mut heard).unwrap();
            client.write_all(reply).unwrap();
            heard[..length].to_vec()
        })
    });
    let fetch = t.run("curl -fsS http://allowed.test").opt("--allow-domain", "allowed.test");
    assert_eq!(fetch.env("ALL_PROXY", address).ok(), "proxied");
    let [_, login, target, _] = proxy.join().unwrap();
    assert_eq!(
        (&login[..], &target[..]),
        (&b"\x01\x03ada\x07hunter2"[..], &b"\x05\x01\0\x03\x0callowed.test\0\x50"[..])
    );
}

/// Answers every request itself, tunnelled or not.
const PROXY: &str = r#"
import http.server
class Proxy(http.server.BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.close_connection = False
    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nproxied")
http.server.ThreadingHTTPServer(("127.0.0.1", 8877), Proxy).serve_forever()
"#;

fn proxy_command_serves_for_the_sessions_life(t: &Fixture) {
    // The port is fixed, so targets and checkouts take turns. Locking the folder leaves no file.
    let turn = File::open("/var/tmp").unwrap();
    turn.lock().unwrap();
    let is_free = || TcpStream::connect((Ipv4Addr::LOCALHOST, 8877)).is_err();
    assert!(is_free(), "another program has port 8877");

    let server = WebServer::start("direct");
    let proxy = t.write(t.root.join("proxy.py"), PROXY);
    let variable = "COFFERDAM_SANDBOX_PROXY_COMMAND";
    allowing(t.run("true")).env(variable, "exit 3").refused("proxy");

    // The `; true` keeps a shell between Cofferdam and the proxy.
    let command = format!("python3 {}; true", proxy.display());
    allowing(t.sandboxed("start")).env(variable, &command).ok();
    let fetch = |host| t.exec(format!("curl -fsS {}", server.url(host))).env(variable, &command);
    assert_eq!(fetch("allowed.test").ok(), "proxied");
    fetch("refused.test").fails().says("refused.test");
    assert_eq!(server.connections(), 0);

    t.stop();
    eventually("the proxy has ended", is_free);
}
