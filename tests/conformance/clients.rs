//! Real tools reach an allowed name, over HTTP and TLS, with no setting but the certificate.

use crate::support::{Fixture, WebServer};

cases![
    tools_reach_an_allowed_name_and_no_other[Slow, Namespaces, Tool("curl"), Tool("node"), Tool("openssl"), Tool("pip3")],
    large_bodies_pass_unchanged[Namespaces, Tool("curl")],
];

/// Serves its folder, with a package in it, over HTTP and TLS until its input ends.
const SITE: &str = r#"
import http.server, ssl, sys, threading, zipfile
with zipfile.ZipFile("simple/demo/demo-1.0-py3-none-any.whl", "w") as wheel:
    wheel.writestr("demo-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n")
    wheel.writestr("demo-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
plain, tls = (http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler) for _ in "12")
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(sys.argv[1], "key.pem")
tls.socket = context.wrap_socket(tls.socket, server_side=True, do_handshake_on_connect=False)
for server in plain, tls:
    threading.Thread(target=server.serve_forever, daemon=True).start()
with open("ports", "w") as ports:
    print(plain.server_port, tls.server_port, file=ports)
print("ready", flush=True)
sys.stdin.read()
"#;

const CURL: &str = "curl -fsS --cacert cert.pem $URL/hello";
const SOCKS: &str = "curl -fsS --cacert cert.pem --proxy socks5h://${ALL_PROXY#*://} $URL/hello";
const GIT: &str = "d=$(mktemp -d) && git -c http.sslCAInfo=cert.pem clone -q $URL/repo/.git $d && cat $d/hello";
const URLLIB: &str = "SSL_CERT_FILE=cert.pem python3 -c 'import sys, urllib.request as r
print(r.urlopen(sys.argv[1]).read().decode(), end=\"\")' $URL/hello";
/// It ignores the proxy variables.
const FETCH: &str = "NODE_EXTRA_CA_CERTS=cert.pem node -e 'fetch(process.argv[1]).then(r => r.text())
.then(text => process.stdout.write(text))' $URL/hello";

fn tools_reach_an_allowed_name_and_no_other(t: &Fixture) {
    let site = t.root.join("site");
    t.mkdir(site.join("simple/demo"));
    t.write(site.join("hello"), "hello");
    t.write(site.join("repo/hello"), "hello");
    t.host("git update-server-info").dir(t.repository(site.join("repo"))).ok();
    t.host(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=allowed.test \
         -addext subjectAltName=DNS:allowed.test -keyout ../../site/key.pem -out cert.pem",
    )
    .ok();
    t.write(site.join("serve.py"), SITE);
    let mut server = t.host("exec python3 serve.py \"$HOME/project/cert.pem\"").dir(&site).spawn();
    server.expect("ready");
    let ports = t.read(site.join("ports"));
    let (plain, tls) = ports.trim().split_once(' ').unwrap();

    t.sandboxed("start")
        .loopback_names(&["allowed.test", "refused.test"])
        .opt("--allow-domain", format!("allowed.test:{plain}"))
        .opt("--allow-domain", format!("allowed.test:{tls}"))
        .ok();
    let [plain, tls] = [format!("http://allowed.test:{plain}"), format!("https://allowed.test:{tls}")];
    for url in [&plain, &tls] {
        for client in [CURL, SOCKS, GIT, URLLIB, FETCH] {
            assert_eq!(t.exec(format!("URL={url}; {client}")).ok(), "hello", "{client}");
        }
    }
    // One start of pip, which is slow, fetches the index over HTTP and the package over TLS.
    let wheel = "demo-1.0-py3-none-any.whl";
    t.write(site.join("simple/demo/index.html"), format!("<a href='{tls}/simple/demo/{wheel}'>{wheel}</a>"));
    t.exec(format!(
        "PIP_CONFIG_FILE=/dev/null pip3 download -q --disable-pip-version-check --no-cache-dir --retries 0 \
         --cert cert.pem --trusted-host {} --index-url {plain}/simple demo",
        plain.trim_start_matches("http://")
    ))
    .ok();
    assert!(t.exists(wheel));

    let refused = WebServer::start("refused");
    let plain = refused.url("refused.test");
    let pip =
        "PIP_CONFIG_FILE=/dev/null pip3 download -q --disable-pip-version-check --retries 0 --index-url $URL demo";
    let attempts = [CURL, SOCKS, GIT, URLLIB, FETCH].map(|client| (plain.clone(), client));
    for (url, client) in attempts.into_iter().chain([CURL, pip].map(|it| (plain.replace("http:", "https:"), it))) {
        t.exec(format!("URL={url}; ! ({client})")).exits(0).says("refused.test");
    }
    assert_eq!(refused.connections(), 0);
}

fn large_bodies_pass_unchanged(t: &Fixture) {
    let server = WebServer::start("hello");
    let body: Vec<u8> = (0..3_000_000u32).map(|n| (n % 251) as u8).collect();
    t.write("sent", body);
    let url = server.url("allowed.test");
    t.run(format!(
        "for way in '' --proxytunnel '--noproxy allowed.test'; do
             curl -fsS $way -H Expect: --data-binary @sent {url}/echo | cmp - sent || exit
         done"
    ))
    .loopback_names(&["allowed.test"])
    .opt("--allow-domain", format!("allowed.test:{}", server.port))
    .ok();
    assert_eq!(server.connections(), 3);
}
