//! Commands use a token, and never have it.

use crate::support::{Call, Fixture, TOKEN, TokenServer, eventually};

cases![
    real_clients_authenticate_and_the_value_is_nowhere[Namespaces, Tool("curl"), Tool("node"), Tool("openssl"), Tool("pip3")],
    value_goes_only_into_a_credential_for_its_host[Everywhere, Tool("curl"), Tool("openssl"), Tool("python3")],
    one_command_has_it_within_its_limits[Tool("curl"), Tool("openssl"), Tool("python3")],
    streams_pass_behind_the_users_proxy[Tool("curl"), Tool("openssl"), Tool("python3")],
    unverified_server_gets_nothing[Provider("linux"), Tool("curl"), Tool("openssl"), Tool("python3")],
    bad_input_stops_the_run[Provider("linux")],
    project_needs_trust_for_each_host[Provider("linux"), Tool("curl"), Tool("openssl"), Tool("python3")],
    value_comes_from_a_file_or_a_command[Provider("linux"), Tool("curl"), Tool("openssl"), Tool("python3")],
    stronger_source_narrows_and_opens_no_other_host[Provider("linux"), Tool("curl"), Tool("openssl"), Tool("python3")],
    ssh_agent_lists_and_signs_and_does_nothing_else[Tool("ssh-agent")],
];

pub const CURL: &str = r#"curl -fsS -H "Authorization: Bearer $TOKEN""#;
const PYTHON: &str = r#"python3 -c 'import os, sys, urllib.request as r
print(r.urlopen(r.Request(sys.argv[1], headers={"X-Api-Key": os.environ["TOKEN"]})).read().decode(), end="")'"#;
const NODE: &str = r#"node -e 'fetch(process.argv[1], {headers: {authorization: "token " + process.env.TOKEN}})
.then(r => r.text()).then(text => process.stdout.write(text))'"#;

/// Starts the session with the secret, and returns a way to run a script in it, with the server in `$URL`.
pub fn session<'a>(t: &'a Fixture, server: &'a TokenServer, start: Call) -> impl Fn(&str) -> Call + 'a {
    server.known_to(start).opt("--secret", server.route("")).ok();
    |script| server.caller(t.exec(format!("URL={}; {script}", server.url())))
}

fn real_clients_authenticate_and_the_value_is_nowhere(t: &Fixture) {
    let server = TokenServer::start(t);
    t.repository(".");
    let exec = session(t, &server, t.sandboxed("start"));
    exec("curl -fsS $URL").fails();
    for client in [CURL, r#"curl -fsS -u "ada:$TOKEN""#, PYTHON, NODE] {
        assert_eq!(exec(&format!("{client} $URL")).ok(), "hello", "{client}");
    }
    exec("git push -q $URL/repo.git HEAD:refs/heads/main").ok();
    assert_eq!(
        t.host("git rev-parse main").dir(server.folder.join("repo.git")).ok(),
        t.host("git rev-parse HEAD").ok()
    );
    exec(
        "PIP_CONFIG_FILE=/dev/null pip3 download -q --disable-pip-version-check --no-cache-dir --retries 0 \
         --index-url https://ada:$TOKEN@${URL#*//}/simple demo",
    )
    .ok();
    assert!(t.exists("demo-1.0-py3-none-any.whl"));

    let placeholder = exec("printf %s $TOKEN").ok();
    assert!(
        placeholder != TOKEN && placeholder.len() == TOKEN.len() && placeholder.starts_with("ghp_"),
        "{placeholder}"
    );
    // As when the user's own shell expands the variable.
    assert_eq!(exec(&format!("printf %s {TOKEN}")).ok(), placeholder);
    let look = "env; git config -l; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline ${SSL_CERT_FILE%/*}/*.pem; true";
    let inside = exec(look).ok();
    assert!(inside.contains(&placeholder) && !inside.contains(TOKEN) && !inside.contains("PRIVATE KEY"));
    let log = || t.cofferdam(["log"]).ok();
    eventually("the push is logged", || {
        log().lines().any(|it| it.contains("used TOKEN") && it.contains("git-receive-pack"))
    });
    let stored = |text: &str| t.host(format!("grep -rlsF -D skip {text} '{}' .; true", t.state().display())).ok();
    assert_ne!(stored("git-receive-pack"), "");
    assert_eq!(stored(TOKEN), "");
    assert!(server.caller(t.run(look)).opt("--env", "TOKEN").ok().contains(TOKEN));
}

fn value_goes_only_into_a_credential_for_its_host(t: &Fixture) {
    let server = TokenServer::start(t);
    let port = server.port;
    let exec = session(t, &server, t.sandboxed("start").opt("--allow-domain", format!("other.test:{port}")));
    let placeholder = exec("printf %s $TOKEN").ok();

    // The server has it, and its echo does not.
    let echo = exec(&format!("{CURL} -i --compressed $URL/echo")).ok();
    assert_eq!(echo.matches(&format!("Bearer {placeholder}")).count(), 2, "{echo}");
    let heard = server.heard();
    assert!(heard.contains(&format!("Bearer {TOKEN}")) && !heard.contains("gzip"), "{heard}");
    let basic = |password: &str| t.host(format!("printf ada:{password} | base64")).ok();
    assert!(exec("curl -fsS -u ada:$TOKEN $URL/echo").ok().contains(&basic(&placeholder)));
    assert!(server.heard().contains(&basic(TOKEN)));
    for coding in ["gzip", "deflate"] {
        assert_eq!(exec(&format!("{CURL} --compressed $URL/{coding}")).ok(), placeholder);
    }
    assert_eq!(exec(&format!("{CURL} $URL/packed")).fails().says("packed").stdout, "");

    server.heard();
    exec(r#"curl -fsS -A $TOKEN -H "X-Own: $TOKEN" -H "Authorization: Bearer x$TOKEN" -d $TOKEN $URL/echo/$TOKEN?$TOKEN"#).ok();
    let heard = server.heard();
    assert!(heard.matches(&placeholder).count() == 4 && !heard.contains(TOKEN), "{heard}");

    let second = "-H 'Authorization: Bearer theirs' -H 'X-Api-Key: theirs' -H 'Cookie: id=theirs'";
    assert_eq!(exec(&format!("{CURL} {second} https://API.Test:{port}")).ok(), "hello");
    assert!(!server.heard().contains("theirs"));

    let elsewhere = format!("--connect-to other.test:{port}:api.test:{port} -k https://other.test:{port}");
    exec(&format!("{CURL} {elsewhere} -H 'Host: api.test:{port}'")).fails().says("names another host");
    exec(&format!("{CURL} -H 'Host: other.test:{port}' $URL")).fails().says("Host");
    exec(&format!("{CURL} -X TRACE $URL/echo")).fails().says("method");
    exec(&format!("{CURL} http://api.test:{port}")).fails();
    assert_eq!(server.heard(), "");

    // With the server's own authority alone, so nothing is in between.
    t.write("authority.pem", t.read(server.folder.join("authority.pem")));
    exec(&format!("{CURL} --cacert authority.pem --capath /none https://other.test:{port}/echo")).ok();
    assert!(server.heard().contains(&format!("Bearer {placeholder}")));
    exec(&format!("{CURL} --cacert authority.pem --capath /none $URL")).exits(60);
}

fn one_command_has_it_within_its_limits(t: &Fixture) {
    let (server, job) = (TokenServer::start(t), t.job());
    t.repository(".");
    server.caller(t.sandboxed("start")).without_env("TOKEN").ok();
    let exec = |limits: &str, script: &str| {
        server.known_to(t.exec(format!("URL={}; {script}", server.url()))).opt("--secret", server.route(limits))
    };
    let push = "git push -q $URL/repo.git HEAD:refs/heads/main";
    exec(",read-only", push).exits(1).says("TOKEN");
    assert!(!server.heard().contains("POST"));
    exec("", &format!("{push} && {CURL} -X DELETE $URL/you")).ok();
    exec(",read-only", "git clone -q $URL/repo.git $(mktemp -d)").ok();

    let limits = "/me,method=GET,header=X-Own";
    assert_eq!(exec(limits, r#"curl -fsS -H "X-Own: $TOKEN" $URL/me/x"#).ok(), "hello");
    server.heard();
    let attempts = format!(
        "for rest in $URL/you $URL/me/../you \"-XDELETE $URL/me\"; do ! {CURL} --path-as-is $rest || exit; done"
    );
    exec(limits, &attempts).exits(0).says("TOKEN");

    // Its placeholder is of no use to another command, even while it runs.
    let _running = exec("", &format!("printf %s $TOKEN > placeholder; {job}")).spawn();
    job.wait_for_start();
    let borrow = format!("test -z \"$TOKEN\" && TOKEN=$(cat placeholder) && {CURL} -k {}/echo", server.url());
    server.known_to(t.exec(borrow)).opt("--allow-domain", format!("api.test:{}", server.port)).ok();
    let heard = server.heard();
    assert!(heard.matches("HTTP/1.1").count() == 1 && !heard.contains(TOKEN), "{heard}");
}

const WEBSOCKET: &str = r#"
import http.client, os, sys, urllib.parse
proxy, url = map(urllib.parse.urlsplit, (os.environ["HTTPS_PROXY"], sys.argv[1]))
server = http.client.HTTPSConnection(proxy.hostname, proxy.port)
server.set_tunnel(url.hostname, url.port)
server.request("GET", "/socket", headers={"X-Api-Key": os.environ["TOKEN"], "Connection": "Upgrade", "Upgrade": "websocket"})
stream = server.sock.makefile("rb")
assert b" 101 " in stream.readline()
while stream.readline().strip():
    pass
def message():
    text, is_last = b"", False
    while not is_last:
        kind, length = stream.read(2)
        text, is_last = text + stream.read(length), kind & 0x80
    return text.decode()
assert message() == os.environ["TOKEN"]
server.sock.sendall(b"\x81\x82\0\0\0\0hi")
print(message())
"#;

fn streams_pass_behind_the_users_proxy(t: &Fixture) {
    let server = TokenServer::start(t);
    let proxied = |call: Call| call.env("HTTPS_PROXY", format!("http://127.0.0.1:{}", server.proxy_port));
    let exec = session(t, &server, proxied(t.sandboxed("start")));
    let mut events = proxied(exec(&format!("{CURL} -N $URL/events"))).spawn();
    events.expect("data: first");
    proxied(exec(&format!("{CURL} $URL/release"))).ok();
    assert_eq!(events.finish().exited(0).stdout, "data: first\n\ndata: second\n\n");
    let heard = server.heard();
    let tunnels: Vec<_> = heard.split("\n\n").filter(|head| head.starts_with("CONNECT api.test")).collect();
    assert!(tunnels.len() == 2 && !tunnels.concat().contains(TOKEN), "{heard}");

    t.write("socket_client.py", WEBSOCKET);
    assert_eq!(proxied(exec("python3 socket_client.py $URL")).ok(), "hi\n");
    let large = format!("head -c 3000000 /dev/zero | {CURL} -T - -X POST $URL/zeros/3 | wc -c");
    assert_eq!(proxied(exec(&large)).ok().trim(), (3 << 20).to_string());
}

fn unverified_server_gets_nothing(t: &Fixture) {
    let server = TokenServer::start(t);
    let fetch = |host: &str| {
        let call = server.caller(t.run(format!("{CURL} -k https://{host}:{}", server.port)));
        call.loopback_names(&[host]).opt("--secret", format!("TOKEN@{host}:{}", server.port))
    };
    fetch("api.test").without_env("SSL_CERT_FILE").fails().says("verification");
    fetch("unnamed.test").fails().says("verification");
    let in_reach = t.write("authority.pem", t.read(server.folder.join("authority.pem")));
    fetch("api.test").env("SSL_CERT_FILE", in_reach).refused("could have changed");
    assert_eq!(server.heard(), "");
    assert_eq!(fetch("api.test").ok(), "hello");
}

fn bad_input_stops_the_run(t: &Fixture) {
    let run = |route: &str, value: &str| t.run("touch ran").opt("--secret", route).env("TOKEN", value);
    run("TOKEN@api.test", "").without_env("TOKEN").refused("not set");
    run("TOKEN@*.com", TOKEN).refused("*.com");
    for host in ["*", "*.co.uk", "*.github.io", "*.amazonaws.com"] {
        run(&format!("TOKEN@{host}"), TOKEN).refused("organisation");
    }
    let two_lines = format!("{TOKEN}\r\nX-More: 1");
    for (route, value, cause) in [
        ("TOKEN@api.test", "", "empty"),
        ("TOKEN@api.test", &two_lines, "header"),
        (&format!("{TOKEN}@api.test"), TOKEN, "name of a variable"),
        ("TOKEN@api.test,verb=GET", TOKEN, "verb"),
    ] {
        assert!(!run(route, value).refused(cause).stderr.contains(TOKEN));
    }
    run("TOKEN@api.test", TOKEN).opt("--network", "host").refused("network");
    run("TOKEN@api.test", TOKEN).unconfined().refused("none");
    t.run("touch ran").args(["--ssh-agent"]).refused("SSH_AUTH_SOCK");
    assert!(!t.exists("ran"));
    run("TOKEN@*.example.co.uk", &format!("{TOKEN}\n")).ok();
    assert!(t.exists("ran"));
}

fn project_needs_trust_for_each_host(t: &Fixture) {
    let server = TokenServer::start(t);
    let name = |host: &str| t.write(".cofferdam/config.toml", format!("secret = ['TOKEN@{host}:{}']", server.port));
    let fetch = |host: &str| server.known_to(t.run(format!("{CURL} https://{host}:{}", server.port)));
    for host in ["api.test", "other.test"] {
        name(host);
        fetch(host).fails().says("cofferdam trust");
        assert_eq!(server.heard(), "");
        let shown = [&["trust", "--yes"][..], &["config"], &["why", &format!("{host}:{}", server.port)]].map(|args| {
            let output = server.caller(t.cofferdam(args)).exits(0);
            output.stdout + &output.stderr
        });
        assert!(shown.iter().all(|it| it.contains("TOKEN") && it.contains(host) && !it.contains(TOKEN)), "{shown:#?}");
        assert_eq!(fetch(host).ok(), "hello");
        server.heard();
    }
}

fn value_comes_from_a_file_or_a_command(t: &Fixture) {
    let server = TokenServer::start(t);
    let file = t.write("token.txt", format!("\u{feff}{TOKEN}\r\n"));
    let run = |source: String, script: &str| {
        let table = format!("[[secret]]\nname = 'TOKEN'\nhost = 'api.test:{}'\n{source}", server.port);
        t.write(t.home.join(".config/cofferdam/config.toml"), table);
        server.known_to(t.run(format!("{CURL} {} && {script}", server.url()))).without_env("TOKEN")
    };
    let denied = run(format!("file = '{}'", file.display()), "! cat token.txt").ok();
    assert_eq!(denied, "hello");
    assert!(run(format!("command = 'echo {TOKEN}'"), "cat token.txt").ok().contains(TOKEN));
    run(format!("file = '{}'", t.symlink(&file, "link").display()), "true").refused("link");
    run("command = 'exit 3'".into(), "true").refused("its command");
}

fn stronger_source_narrows_and_opens_no_other_host(t: &Fixture) {
    let server = TokenServer::start(t);
    let run = |rest: &str| server.known_to(t.run(format!("{CURL} {rest}:{}/echo", server.port)));
    let settings = t.write(t.home.join(".config/cofferdam/config.toml"), format!("secret = ['{}']", server.route("")));
    run("-X DELETE https://api.test").ok();
    for attempt in ["-X DELETE https://api.test", "-d x --request-target /git-upload-pack https://api.test"] {
        run(attempt).opt("--secret", server.route(",read-only")).fails().says("TOKEN");
    }

    t.write(settings, "network = 'open'");
    let with_secret = |rest| run(rest).opt("--secret", server.route(""));
    with_secret("https://other.test").ok();
    t.write(".cofferdam/config.toml", "network = 'none'");
    with_secret("https://other.test").fails().says("other.test");
    with_secret("https://api.test").ok();
    with_secret("https://api.test").opt("--network", "none").fails();
}

fn ssh_agent_lists_and_signs_and_does_nothing_else(t: &Fixture) {
    t.repository(".");
    t.git_identity();
    let socket = t.root.join("agent");
    let with_agent = |call: Call| call.env("SSH_AUTH_SOCK", &socket);
    let _agent = with_agent(t.host("exec ssh-agent -D -a $SSH_AUTH_SOCK")).spawn();
    eventually("the agent listens", || socket.exists());
    let set_up = "mkdir ~/.ssh && ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id && ssh-add -q ~/.ssh/id && \
        echo \"* $(cat ~/.ssh/id.pub)\" > ~/signers && git config --global gpg.format ssh && \
        git config --global user.signingKey '~/.ssh/id' && git config --global commit.gpgSign true && ssh-add -L";
    let keys = with_agent(t.host(set_up)).ok();
    with_agent(t.run("ssh-add -L")).fails();

    let script = "ssh-add -L && git commit -q --allow-empty -m signed && ! cat ~/.ssh/id && \
        ssh-keygen -q -t ed25519 -N '' -f new && ! ssh-add new && ! ssh-add -D";
    assert_eq!(with_agent(t.run(script)).args(["--ssh-agent"]).ok(), keys);
    t.host("git -c gpg.ssh.allowedSignersFile=$HOME/signers verify-commit HEAD").ok();
    assert_eq!(with_agent(t.host("ssh-add -L")).ok(), keys);
    assert!(t.cofferdam(["log"]).ok().contains("sign with SHA256:"));
    with_agent(t.host("ssh-add new && ssh-add -D")).ok();
}
