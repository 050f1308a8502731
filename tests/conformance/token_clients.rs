//! Tokens with the clients and servers that people really have. Where a use cannot work, one line says why.

use crate::support::{Fixture, TOKEN, TokenServer};
use crate::tokens::{CURL, session};

cases![
    any_scheme_takes_the_token_and_other_uses_are_explained[Provider("linux"), Tool("curl"), Tool("openssl")],
    issued_token_stays_outside_and_keeps_the_limits[OneTarget, Tool("curl"), Tool("openssl")],
    expired_token_is_renewed[Provider("linux"), Tool("curl"), Tool("openssl")],
    http_2_has_streams_trailers_and_any_compression[Provider("linux"), Tool("node"), Tool("openssl")],
    self_signed_server_needs_its_own_certificate_and_name[Provider("linux"), Tool("node"), Tool("openssl")],
    server_on_the_loopback_gets_it_with_or_without_tls[Namespaces, Tool("curl"), Tool("openssl")],
    tools_find_the_token_by_themselves[Provider("linux"), Tool("wget"), Tool("openssl"), Tool("git")],
];

const ISSUED: &str = "issued-Jt5Wq8Zr3Lk7Nx2Vb9Hc";

fn any_scheme_takes_the_token_and_other_uses_are_explained(t: &Fixture) {
    let server = TokenServer::start(t);
    let exec = session(t, &server, t.sandboxed("start"));
    for scheme in ["Bot $TOKEN", "Api-Key $TOKEN", r#"Token token=\"$TOKEN\""#] {
        assert_eq!(exec(&format!(r#"curl -fsS -H "Authorization: {scheme}" $URL"#)).ok(), "hello", "{scheme}");
    }
    server.heard();
    for (request, cause) in [
        ("$URL/?key=$TOKEN", "in the URL"),
        ("-d secret=$TOKEN $URL", "body"),
        (r#"-H "X-Own: $TOKEN" $URL"#, "header=x-own"),
        ("--aws-sigv4 aws:amz:eu:sts -u id:$TOKEN $URL", "signed"),
        (r#"-H "Authorization: Both theirs-0123456789abcdefghijkl $TOKEN" $URL"#, "another login"),
        (
            r#"-H "Authorization: Bearer $TOKEN" --cacert /etc/ssl/certs/ca-certificates.crt --capath /none $URL"#,
            "certificate",
        ),
    ] {
        // The relay hears of a rejected certificate only as the client ends.
        let output = exec(&format!("curl -fs {request}; sleep 0.2")).exits(0);
        assert!(matches!(output.hints()[..], [hint] if hint.contains(cause)), "{request}: {output}");
    }
    let heard = server.heard();
    assert!(heard.contains("GET /?key=") && !heard.contains(TOKEN) && !heard.contains("theirs"), "{heard}");
}

fn issued_token_stays_outside_and_keeps_the_limits(t: &Fixture) {
    let server = TokenServer::start(t);
    let run = |script: &str| {
        let login = format!(r#"URL={}; TOKEN=$({CURL} $URL/me/token | cut -d '"' -f 4)"#, server.url());
        server.known_to(t.run(format!("{login}; {script}")))
    };
    let limited = |script: &str| run(script).opt("--secret", server.route("/me"));
    let said = limited(&format!("echo $TOKEN; {CURL} $URL/me/x; echo; {CURL} $URL/me/item")).ok();
    let lines: Vec<_> = said.lines().collect();
    assert!(lines[0].len() == ISSUED.len() && lines[0] != ISSUED, "{said}");
    assert_eq!(lines[1..], ["hello", r#"{"token": "just-a-long-piece-of-data"}"#]);
    assert!(server.heard().contains(ISSUED));
    let first_login = t.run(format!("{CURL} -i {}/me/token", server.url())).opt("--secret", server.route("/me"));
    let whole = server.known_to(first_login).exits(0).says("issued a token").stdout;
    assert!(whole.contains("X-Copy") && !whole.contains(ISSUED) && !whole.contains("cookie-value"), "{whole}");

    limited(&format!("{CURL} $URL/you")).fails().says("only at /me");
    limited(&format!("TOKEN=issued-somewhere-else-0123; {CURL} $URL/me/x")).fails().says("none of its secrets");
    let heard = server.heard();
    assert!(!heard.contains("/you") && !heard.contains("somewhere-else"), "{heard}");

    let with_real_token = run("echo $TOKEN").opt("--env", "TOKEN").opt("--allow-domain", "api.test");
    t.write("authority.pem", t.read(server.folder.join("authority.pem")));
    assert_eq!(with_real_token.opt("--env", "CURL_CA_BUNDLE=authority.pem").ok().trim(), ISSUED);
}

fn expired_token_is_renewed(t: &Fixture) {
    let server = TokenServer::start(t);
    let current = t.write(server.folder.join("current"), TOKEN);
    let runs = t.root.join("runs");
    let command = format!("echo >> {}; cat {}", runs.display(), current.display());
    let table = format!("[[secret]]\nname = 'TOKEN'\nhost = 'api.test:{}'\ncommand = '{command}'", server.port);
    t.write(t.home.join(".config/cofferdam/config.toml"), table);
    server.known_to(t.sandboxed("start")).without_env("TOKEN").ok();
    let exec = |script: &str| server.caller(t.exec(format!("URL={}; {script}", server.url()))).without_env("TOKEN");
    assert_eq!(exec(&format!("{CURL} $URL")).ok(), "hello");

    let renewed = "a-longer-token-than-before-4Xk9Qm2Lp7Zt";
    t.write(&current, renewed);
    let said = exec(&format!("{CURL} -d some=data $URL; {CURL} -d {TOKEN} $URL/echo")).ok();
    assert!(said.starts_with("hello") && !said.contains(renewed) && !said.contains(TOKEN), "{said}");
    assert!(server.heard().contains(renewed));

    // Requests that are rejected whatever the token do not run the user's command again and again.
    exec(r#"for try in $(seq 20); do curl -s -H "Authorization: Odd x=$TOKEN" $URL; done"#).ok();
    assert!(t.read(&runs).len() < 10, "{}", t.read(&runs).len());
}

/// It speaks nothing but HTTP/2, with a certificate that it has signed itself.
const HTTP_2_SERVER: &str = r#"
const fs = require("fs"), zlib = require("zlib")
const server = require("http2").createSecureServer({key: fs.readFileSync("own.key"), cert: fs.readFileSync("own.pem")})
server.on("stream", (stream, headers) => {
    const login = headers.authorization, is_known = login == "Bearer " + process.env.TOKEN
    fs.appendFileSync("heard", login + "\n")
    if (headers[":path"] == "/br") {
        stream.respond({"content-encoding": "br"})
        return stream.end(zlib.brotliCompressSync(login))
    }
    stream.respond({"content-type": "application/grpc"}, {waitForTrailers: true})
    stream.on("wantTrailers", () => stream.sendTrailers({"grpc-status": is_known ? "0" : "16", "grpc-message": login}))
    stream.write(Buffer.concat([Buffer.from([0, 0, 0, 0, login.length]), Buffer.from(login)]))
    stream.on("end", () => stream.end()).resume()
})
server.listen(0, "127.0.0.1", () => { fs.writeFileSync("port", "" + server.address().port); console.log("ready") })
process.stdin.on("end", () => process.exit()).resume()
"#;

/// It ends its request only once it has the server's whole message.
const HTTP_2_CLIENT: &str = r#"
const client = require("http2").connect(process.argv[2]), authorization = "Bearer " + process.env.TOKEN
const call = client.request({":method": "POST", te: "trailers", authorization})
let got = ""
call.on("response", headers => { if (headers[":status"] != 200) process.exit(3) })
call.on("data", data => { got += data; if (got.endsWith(authorization)) call.end() })
call.on("trailers", trailers => console.log(trailers["grpc-status"], trailers["grpc-message"] == authorization))
call.on("close", () => {
    const packed = client.request({":path": "/br", authorization})
    packed.on("data", data => got += data).on("close", () => { console.log(got.endsWith(authorization.repeat(2))); client.close() })
})
"#;

fn with_http_2_server(t: &Fixture, check: impl FnOnce(&dyn Fn(&str, &str) -> crate::support::Call)) {
    let folder = t.root.join("server");
    t.write(folder.join("serve.js"), HTTP_2_SERVER);
    t.write("call.js", HTTP_2_CLIENT);
    let start = "for name in own other; do openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes \
        -subj /CN=$name -addext subjectAltName=DNS:api.test -keyout $name.key -out $name.pem; done && : > heard && exec node serve.js";
    let mut server = t.host(start).env("TOKEN", TOKEN).dir(&folder).spawn();
    server.expect("ready");
    let port = t.read(folder.join("port"));
    check(&|host, trusted| {
        let call = t.run(format!("node call.js https://{host}:{port}")).loopback_names(&[host]).env("TOKEN", TOKEN);
        call.env("SSL_CERT_FILE", folder.join(trusted)).opt("--secret", format!("TOKEN@{host}:{port}"))
    });
}

fn http_2_has_streams_trailers_and_any_compression(t: &Fixture) {
    with_http_2_server(t, |call| assert_eq!(call("api.test", "own.pem").ok(), "0 true\ntrue\n"));
}

fn self_signed_server_needs_its_own_certificate_and_name(t: &Fixture) {
    with_http_2_server(t, |call| {
        call("api.test", "other.pem").fails().says("nothing vouches for");
        call("other.test", "own.pem").fails().says("does not list that name");
        assert_eq!(t.read(t.root.join("server/heard")), "");
        call("api.test", "own.pem").ok();
        assert!(t.read(t.root.join("server/heard")).contains(TOKEN));
    });
}

fn server_on_the_loopback_gets_it_with_or_without_tls(t: &Fixture) {
    let server = TokenServer::start(t);
    for (scheme, port) in [("https", server.port), ("http", server.plain_port)] {
        let run = || server.caller(t.run(format!("{CURL} {scheme}://localhost:{port}/echo")));
        run().fails();
        assert!(!run().opt("--secret", format!("TOKEN@localhost:{port}")).ok().contains(TOKEN));
        assert!(server.heard().contains(TOKEN), "{scheme}");
    }
}

fn tools_find_the_token_by_themselves(t: &Fixture) {
    let server = TokenServer::start(t);
    t.repository(".");
    t.write(t.home.join(".npmrc"), "//api.test/:_authToken=${TOKEN}\n//other.test/:_authToken=${OTHER_TOKEN}\n");
    let exec = session(t, &server, t.sandboxed("start"));
    assert_eq!(exec(r#"wget -qO- --header "Authorization: Bearer $TOKEN" $URL"#).ok(), "hello");
    assert_eq!(exec("cat ~/.npmrc").ok(), "//api.test/:_authToken=${TOKEN}\n");
    exec("git push -q git@api.test:repo.git HEAD:refs/heads/main").ok();
    t.host("git rev-parse main").dir(server.folder.join("repo.git")).ok();
}
