//! How settings are read, seen through `config`, `trust` and `init`. No sandbox is started.

#[path = "support/world.rs"]
mod world;

use std::fs;

use serde_json::{Value, json};
use world::World;

const OURS: &str = ".cofferdam/config.toml";
const QWEN: &str = ".qwen/settings.json";
const GEMINI: &str = ".gemini/settings.json";
const PI: &str = ".pi/sandbox.json";
const USERS: &str = "../.config/cofferdam/config.toml";

impl World {
    #[track_caller]
    fn trusted(self) -> Self {
        self.ok(&["trust", "--yes"]);
        self
    }

    #[track_caller]
    fn config(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[&["config", "--json"], args].concat())).unwrap()
    }

    /// The values that are not defaults.
    #[track_caller]
    fn values(&self, args: &[&str]) -> Value {
        let Value::Object(config) = self.config(args) else { panic!("not an object") };
        let given = config.into_iter().filter(|(_, it)| it.get("origin").is_some_and(|origin| origin != "default"));
        Value::Object(given.map(|(name, it)| (name, it["value"].clone())).collect())
    }

    #[track_caller]
    fn refuses(&self, args: &[&str], causes: &[&str]) {
        let output = self.call(args);
        let said = String::from_utf8_lossy(&output.stderr);
        assert_eq!((output.status.code(), output.stdout.len()), (Some(125), 0), "{causes:?}: {said}");
        assert!(causes.iter().chain(&["remedy: "]).all(|cause| said.contains(cause)), "{causes:?}: {said}");
    }
}

#[test]
fn each_dialect_and_shape_is_read() {
    let table = r#"{"tools": {"sandbox": {"enabled": true, "provider": "podman", "image": "i", "buildArgs": {"A": 1},
        "containerOptions": {"memory": "1g", "cpus": 0.5, "timeout": 3000, "network": "none"}}}}"#;
    let gemini = r#"{"tools": {"sandbox": {"command": "docker", "allowedPaths": ["/opt"], "networkAccess": false}}}"#;
    let pi = r#"{"network": {"allowedDomains": ["a.example"], "deniedDomains": ["b.example"]}, "filesystem":
        {"allowWrite": [".", "/tmp", "~/w"], "allowRead": ["/r"], "denyRead": ["s"], "denyWrite": ["*.pem"]}}"#;
    let dotenv = "OTHER='open\nexport QWEN_SANDBOX_IMAGE=\"i\" # note\nSANDBOX_ENV=A=$HOME\nSANDBOX_FLAGS='-m 1g'";
    let cases = [
        (OURS, "provider = 'os'\npids = 9\ntimeout = '1s'", json!({"provider": "os", "pids": 9, "timeout_ms": 1000})),
        (OURS, "\u{feff}# note\r\nread-only = true\r\n", json!({"read_only": true})),
        (QWEN, r#"{"tools": {"sandbox": true}}"#, json!({"provider": "true"})),
        (QWEN, r#"{"sandbox": "Docker"}"#, json!({"provider": "docker"})),
        (QWEN, "\u{feff}{ // a\r\n\"tools\": {/* b */ \"sandboxImage\": \"i\",},\r\n}", json!({"image": "i"})),
        (QWEN, r#"{"tools": {"sandboxImage": "", "sandbox": null}, "ui": 1}"#, json!({})),
        (QWEN, r#"{"tools": {"sandbox": {"enabled": true, "provider": ""}}}"#, json!({"provider": "true"})),
        (
            QWEN,
            table,
            json!({"provider": "podman", "image": "i", "build_args": ["A=1"], "memory": 1 << 30, "cpus": 0.5,
                "timeout_ms": 3000, "network": "none"}),
        ),
        (GEMINI, gemini, json!({"provider": "docker", "allow_read": ["/opt"], "network": "none"})),
        (
            PI,
            pi,
            json!({"network": "allowlist", "allow_domain": ["a.example"], "deny_domain": ["b.example"],
                "allow_write": ["~/w"], "allow_read": ["/r"], "forbid": ["~/project/s"], "protect": ["~/project/*.pem"]}),
        ),
        ("../.reeboot/config.json", r#"{"sandbox": {"mode": "docker"}}"#, json!({"provider": "docker"})),
        (".env", dotenv, json!({"image": "i", "env": ["A=$HOME"], "memory": 1 << 30})),
    ];
    for (file, text, expected) in cases {
        assert_eq!(World::with(&[(file, text)]).trusted().values(&[]), expected, "{text}");
    }
}

#[test]
fn srts_project_is_read_only_unless_it_is_listed() {
    for (writable, expected) in [("", true), (r#"".""#, false)] {
        let text = format!(
            r#"{{"network": {{"allowedDomains": []}},
            "filesystem": {{"denyRead": [], "denyWrite": [], "allowWrite": [{writable}]}}}}"#
        );
        assert_eq!(World::with(&[("srt", &text)]).config(&["--settings", "srt"])["read_only"]["value"], expected);
    }
}

#[test]
fn the_strongest_source_holds_and_is_named() {
    let mut world = World::with(&[]);
    let json = r#"{"tools": {"sandboxImage": "i"}}"#;
    let weakest_first = [
        ("../.gemini/settings.json", json, "~/.gemini/settings.json:1"),
        ("../.env", "\nQWEN_SANDBOX_IMAGE=j", "~/.env:2"),
        (USERS, "image = 'k'", "~/.config/cofferdam/config.toml:1"),
        (QWEN, json, "~/project/.qwen/settings.json:1"),
        (OURS, "\n\nimage = 'l'", "~/project/.cofferdam/config.toml:3"),
    ];
    for (file, text, origin) in weakest_first {
        world.write(file, text);
        world = world.trusted();
        assert_eq!(world.config(&[])["image"]["origin"], origin);
    }
    world.write("named.toml", "image = 'm'");
    assert_eq!(world.values(&["--settings", "named.toml"])["image"], "m");
    world.variables.push(("GEMINI_SANDBOX_IMAGE", "n"));
    assert_eq!(world.values(&["--settings", "named.toml"])["image"], "n");
    assert_eq!(world.config(&["--image", "o"])["image"], json!({"value": "o", "origin": "--image"}));
}

#[test]
fn run_flags_keep_gvisor() {
    let mut world = World::with(&[("../.gemini/settings.json", r#"{"tools": {"sandbox": "runsc"}}"#)]);
    for variable in [("SANDBOX_FLAGS", "--label a=b"), ("GEMINI_SANDBOX", "runsc")] {
        world.variables.push(variable);
        assert_eq!(world.values(&[])["run_flags"], "--runtime runsc --label a=b");
    }
}

#[test]
fn only_the_user_switches_the_sandbox_off() {
    let off = r#"{"tools": {"sandbox": false}, "enabled": false, "extensions": {"core": {"sandbox": false}}}"#;
    for file in ["../.qwen/settings.json", "../.pi/agent/sandbox.json", "../.reeboot/config.json", QWEN, PI] {
        let config = World::with(&[(file, off)]).config(&[]);
        assert_eq!(config["provider"]["value"], "auto", "{file}");
        assert!(
            config["skipped"].as_array().unwrap().iter().any(|it| it["what"] == "switch the sandbox off"),
            "{file}"
        );
    }
    for (file, text) in [(USERS, "provider = 'none'"), ("../.env", "QWEN_SANDBOX=false"), (QWEN, off)] {
        let world = World::with(&[(file, text)]).trusted();
        assert_eq!(world.values(&[])["provider"], "none", "{file}");
        assert_eq!(world.values(&["-s"])["provider"], "true", "{file}");
    }
}

#[test]
fn an_untrusted_project_only_tightens() {
    let project = "memory = '2g'\ncpus = 1\nforbid = ['/b']\nread_only = false\nimage = 'theirs'\nuser = 'root'
        allow_domain = ['a.example']\nallow_host_port = [80]\npublish = [80]\nfallback = 'os'\npids = 99999";
    let user = "memory = '1g'\ncpus = 2\nforbid = ['/a']\nread_only = true\nimage = 'mine'";
    let world = World::with(&[(OURS, project), (USERS, user), (".qwen/sandbox.Dockerfile", "FROM x")]);
    let mut values = world.values(&[]);
    values["forbid"].as_array_mut().unwrap().sort_by_key(Value::to_string);
    assert_eq!(
        values,
        json!({"memory": 1 << 30, "cpus": 1.0, "forbid": ["/a", "/b"], "read_only": true, "image": "mine"})
    );
    let values = world.trusted().values(&[]);
    assert_eq!([&values["image"], &values["network"], &values["user"]], ["theirs", "allowlist", "root"]);
}

#[test]
fn a_project_may_cut_the_users_network() {
    let world = World::with(&[(USERS, "allow_domain = ['a.example']\nallow_host_port = [80]")]);
    assert_eq!(world.values(&[])["network"], "allowlist");
    world.write(OURS, "network = 'none'");
    assert_eq!(world.values(&[])["network"], "none");
}

#[test]
fn bad_files_stop_with_their_place() {
    let large = " ".repeat((1 << 20) + 1);
    let cases: [(_, _, &[_]); 10] = [
        (OURS, "\nmemory = ", &["config.toml:2", "TOML"]),
        (OURS, "\nforbidd = []", &["config.toml:2", "did you mean forbid?"]),
        (OURS, "forbid = 'a'", &["config.toml:1", "expected a list"]),
        (OURS, "version = 2", &["version 1"]),
        (OURS, &large, &["config.toml", "limit"]),
        (QWEN, "{\n\"tools\": {\n]", &["settings.json:3", "JSON"]),
        (QWEN, r#"{"tools": {"sandbox": "lxc"}}"#, &["tools.sandbox", "lxc"]),
        (PI, r#"{"filesystem": {"denyRead": [1]}}"#, &["filesystem.denyRead", "expected a string"]),
        (".env", "\nSANDBOX_ENV=\"A=1", &[".env:2", "quote"]),
        (".env", "SANDBOX_MOUNTS=data", &[".env:1", "absolute"]),
    ];
    for (file, text, causes) in cases {
        World::with(&[(file, text)]).refuses(&["config"], causes);
    }
    World::with(&[]).refuses(&["config", "--settings", "gone.json"], &["gone.json", "does not exist"]);
}

#[test]
fn other_tools_unknown_sandbox_keys_are_reported() {
    let config =
        World::with(&[(PI, r#"{"filesystem": {"denyReed": ["a"]}, "$schema": 1}"#), (QWEN, r#"{"theme": 1}"#)])
            .config(&[]);
    let why = "it is unknown; did you mean denyRead?";
    let expected = json!([{"origin": "~/project/.pi/sandbox.json:1", "what": "filesystem.denyReed", "why": why}]);
    assert_eq!(config["skipped"], expected);
}

#[test]
fn approval_covers_what_is_granted() {
    let world = World::with(&[(OURS, "allow_read = ['/a']"), (".qwen/sandbox.bashrc", "true")]);
    let state = || world.config(&[])["trust"].clone();
    assert!(!world.call(&["trust"]).status.success());
    assert_eq!(state(), "untrusted");
    assert!(world.ok(&["trust", "--yes"]).contains("allow reading /a (~/project/.cofferdam/config.toml:1)"));
    world.write(OURS, "# Why.\nforbid = ['b']\nallow_read = [\n  \"/a\",\n]");
    assert_eq!(state(), "trusted");
    for (file, text) in [(OURS, "allow_read = ['/b']"), (".qwen/sandbox.bashrc", "false")] {
        world.write(file, text);
        assert_eq!(state(), "changed");
        assert_eq!(world.values(&[])["allow_read"], Value::Null);
        world.ok(&["trust", "--yes"]);
        assert_eq!(state(), "trusted");
    }
    world.ok(&["trust", "--revoke"]);
    assert_eq!(state(), "untrusted");
}

#[test]
fn only_trust_shows_a_skipped_value() {
    let world = World::with(&[(".env", "SANDBOX_ENV=DB_PASSWORD=hunter2")]);
    assert!(!world.ok(&["config"]).contains("hunter2"));
    assert!(world.ok(&["trust", "--yes"]).contains("hunter2"));
    assert_eq!(world.values(&[])["env"], json!(["DB_PASSWORD=[hidden]"]));
}

#[test]
fn inits_config_loads_with_every_line_uncommented() {
    let world = World::with(&[]);
    world.ok(&["init"]);
    assert_eq!(world.values(&[]), json!({}));
    let text = fs::read_to_string(world.path(OURS)).unwrap();
    let lines = text.lines().filter(|line| line.contains(" = ")).map(|line| line.trim_start_matches("# "));
    world.write(OURS, &lines.collect::<Vec<_>>().join("\n"));
    assert!(world.ok(&["init"]).starts_with("kept"));
    let values = world.trusted().values(&[]);
    assert_eq!([&values["image"], &values["network"]], ["host", "allowlist"]);
    assert_eq!(values["timeout_ms"], 600_000);
}
