//! Everyday tools work with no settings and no network.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::{fs, thread};

use crate::support::Fixture;

cases![
    mktemp_works_whatever_tmpdir_is[Everywhere, Namespaces],
    python_venv_runs_multiprocessing[Tool("python3")],
    node_runs_children_and_a_loopback_server[Tool("node")],
    toolchains_in_the_home_work_without_their_credentials,
    hidden_files_among_installed_versions_hide_none_of_them[Namespaces],
    // Only root is sure to be able to read the toolchain that built this suite.
    cargo_builds_offline_from_the_hosts_cache[Root, Tool("cc")],
];

fn mktemp_works_whatever_tmpdir_is(t: &Fixture) {
    let make = t.exec(r#"f=$(mktemp) && echo x > "$f" && printf %s "$f""#);
    for call in [make.clone(), make.env("TMPDIR", t.mkdir(t.root.join("hosts-tmp")))] {
        let file = call.ok();
        assert!(!t.exists(&file), "{file} is on the host");
        assert_eq!(t.exec_argv(["cat", &file]).ok(), "x\n");
    }
}

const MULTIPROCESSING: &str = "
import multiprocessing, sys
if __name__ == '__main__':
    context = multiprocessing.get_context('forkserver')
    with context.Pool(2) as pool, context.Manager() as manager:
        print(manager.list(pool.map(abs, [-1, -2])), sys.prefix != sys.base_prefix)
";

fn python_venv_runs_multiprocessing(t: &Fixture) {
    t.write("main.py", MULTIPROCESSING);
    // Named like a file of secrets, as many are.
    t.exec("python3 -m venv --without-pip .env").ok();
    assert_eq!(t.exec(".env/bin/python main.py").ok(), "[1, 2] True\n");
}

const SERVER: &str = "
const http = require('http');
const body = require('child_process').execSync('echo from a child');
const server = http.createServer((_, response) => response.end(body)).listen(0, '127.0.0.1', () => {
  http.get({ host: '127.0.0.1', port: server.address().port, agent: false }, (response) => {
    response.on('end', () => server.close()).pipe(process.stdout);
  });
});
";

fn node_runs_children_and_a_loopback_server(t: &Fixture) {
    t.write("main.js", SERVER);
    assert_eq!(t.run("node main.js").ok(), "from a child\n");
}

fn toolchains_in_the_home_work_without_their_credentials(t: &Fixture) {
    let folders = [".cargo/bin", ".nvm/versions/node/v1/bin", ".pyenv/shims", "own/bin"].map(|dir| t.home.join(dir));
    for (number, folder) in folders.iter().enumerate() {
        t.script(folder.join(format!("tool{number}")), &format!("printf {number}"));
    }
    let path = std::env::join_paths(folders.into_iter().chain(["/usr/bin".into(), "/bin".into()])).unwrap();
    let private = [".cargo/credentials.toml", ".cargo/credentials", ".pypirc", "own/notes"];
    for file in private {
        t.write(t.home.join(file), "private");
    }
    t.write("../.cargo/registry/cached", "cached");
    let exec = |script: &str| t.exec(script).env("PATH", &path);

    assert_eq!(exec("tool0 && tool1 && tool2 && tool3").ok(), "0123");
    for file in private {
        assert_eq!(t.host(format!("cat ~/{file}")).ok(), "private");
        assert_eq!(exec(&format!("cat ~/{file}")).fails().stdout, "");
    }

    exec(r#"c=${CARGO_HOME:-$HOME/.cargo}; mkdir -p "$c/registry/src" && touch "$c/.package-cache""#).ok();
    exec("echo x > ~/.cargo/registry/cached; echo x > ~/.cargo/bin/tool0; true").ok();
    assert_eq!(t.host("~/.cargo/bin/tool0 && cat ~/.cargo/registry/*").ok(), "0cached");
    assert!(!t.exists("../.cargo/.package-cache"));
}

fn hidden_files_among_installed_versions_hide_none_of_them(t: &Fixture) {
    let versions = t.home.join(".local/share/uv/python");
    for number in 0..20 {
        t.write(versions.join(format!("version{number}/marker")), "x");
        t.write(versions.join(format!(".lock{number}")), "");
        t.write(versions.join(format!(".temp{number}")), "");
    }
    assert_eq!(t.run("cat ~/.local/share/uv/python/*/marker").ok(), "x".repeat(20));
}

/// Serves a registry with one crate on loopback until that crate is downloaded, and returns its address.
fn serve_crate(t: &Fixture) -> String {
    let source = t.mkdir(t.root.join("registry/answer-1.0.0"));
    t.write(source.join("Cargo.toml"), "[package]\nname = 'answer'\nversion = '1.0.0'\nedition = '2021'\n");
    t.write(source.join("src/lib.rs"), "pub const ANSWER: u8 = 42;\n");
    let sum = t.host("cd .. && tar czf crate answer-1.0.0 && sha256sum crate").dir(&source).ok();
    let archive = fs::read(source.with_file_name("crate")).unwrap();
    let entry = format!(r#"{{"name":"answer","vers":"1.0.0","deps":[],"features":{{}},"cksum":"{}"}}"#, &sum[..64]);

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    let config = format!(r#"{{"dl":"{address}/dl"}}"#);
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head: Vec<_> =
                BufReader::new(&client).lines().map_while(Result::ok).take_while(|l| !l.is_empty()).collect();
            let body = match head.first().and_then(|line| line.split(' ').nth(1)) {
                Some("/config.json") => config.as_bytes(),
                Some("/an/sw/answer") => entry.as_bytes(),
                _ => &archive,
            };
            let head = format!("HTTP/1.0 200 OK\r\nETag: 1\r\nContent-Length: {}\r\n\r\n", body.len());
            client.write_all(&[head.as_bytes(), body].concat()).unwrap();
            if body == archive {
                break;
            }
        }
    });
    address
}

fn cargo_builds_offline_from_the_hosts_cache(t: &Fixture) {
    let tools = Path::new(env!("CARGO")).parent().unwrap();
    let path = format!("{}:/usr/bin:/bin", tools.display());
    t.write(".cargo/config.toml", format!("[registries.own]\nindex = 'sparse+{}/'\n", serve_crate(t)));
    let package = "[package]\nname = 'app'\nedition = '2021'\n";
    t.write("Cargo.toml", format!("{package}[dependencies]\nanswer = {{ version = '1', registry = 'own' }}\n"));
    t.write("src/main.rs", r#"fn main() { println!("{}", answer::ANSWER) }"#);
    t.host("cargo fetch && rm -r ~/.cargo/registry/src").env("PATH", &path).ok();
    let cache = t.host("cd ~/.cargo && find . | sort && find . -type f -exec cksum {} + | sort");
    let before = cache.clone().ok();

    // The toolchain is not in this case's home, so it takes a grant. The cache takes none.
    let build = t.run("cargo build --offline && target/debug/app").env("PATH", &path);
    assert_eq!(build.opt("--allow-read", tools.parent().unwrap()).ok(), "42\n");
    assert_eq!(cache.ok(), before);
}
