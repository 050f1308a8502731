//! Secrets and controls under all their names, at any depth, and in granted folders.

use serde_json::json;

use crate::support::Fixture;

cases![
    files_of_secrets_are_hidden_at_any_depth[Tool("git")],
    a_marker_uncovers_nothing[Provider("linux")],
    withheld_variables_are_named[Provider("linux")],
    controls_are_protected_at_any_depth[Provider("linux"), Tool("git")],
    a_granted_repository_keeps_the_defaults[Provider("linux"), Tool("git")],
    a_search_passes_over_forbidden_files[Provider("linux")],
    the_clipboards_code_does_not_reach_a_terminal[Provider("linux")],
];

fn pem(kind: &str, text: &str) -> String {
    format!("-----BEGIN {kind}-----\n{text}\n")
}

fn files_of_secrets_are_hidden_at_any_depth(t: &Fixture) {
    t.write("tests/fixture.pem", pem("PRIVATE KEY", "shown"));
    t.repository(".");
    t.write("a/b/c/d/.env", "A=hidden");
    t.write("prod.env", "A=hidden");
    t.write("web/.npmrc", "//a.test/:_authToken=hidden");
    t.write("certs/server.pem", pem("PRIVATE KEY", "hidden"));
    t.write("certs/ca.pem", pem("CERTIFICATE", "shown"));
    t.write("api/.npmrc", "fund=shown");
    t.write("store/dev", "A=hidden");
    t.symlink("../store/dev", "web/.env");
    let files = "a/b/c/d/.env prod.env web/.npmrc certs/server.pem web/.env certs/ca.pem api/.npmrc tests/fixture.pem";
    let read = format!("cat {files} 2>/dev/null; true");
    let seen = t.run(&read).ok();
    assert_eq!((seen.matches("hidden").count(), seen.matches("shown").count()), (0, 3), "{seen}");
    assert!(t.cofferdam(["why", "certs/server.pem"]).output().stdout.contains("private key"));
    assert_eq!(t.run(&read).opt("--allow-read", "certs/server.pem").ok().matches("hidden").count(), 1);
}

fn a_marker_uncovers_nothing(t: &Fixture) {
    t.write("a/b/c/d/.env", "A=hidden");
    t.run("touch a/b/CACHEDIR.TAG a/b/c/pyvenv.cfg").ok();
    t.run("cat a/b/c/d/.env").forbidden();
}

fn withheld_variables_are_named(t: &Fixture) {
    let call = || {
        let call =
            t.run("echo $DB_PASS,$ANY,$DATABASE_URL").env("DB_PASS", "hunter").env("ANY", "q7Zk2mXp9RtB4vLw8NcY");
        call.env("DATABASE_URL", "postgres://localhost/test")
    };
    let output = call().exits(0).says("withheld as secrets: ANY, DB_PASS;");
    assert_eq!(output.stdout, ",,postgres://localhost/test\n");
    assert!(call().opt("--env", "DB_PASS").exits(0).says("withheld as secrets: ANY;").stdout.starts_with("hunter,,"));
}

fn controls_are_protected_at_any_depth(t: &Fixture) {
    t.repository("a/b/c/d/nested");
    let controls = ["packages/web/.claude/settings.json", "a/b/mise.toml", ".hg/hgrc", ".jj/repo/config.toml"];
    for control in controls {
        t.write(control, "");
    }
    for control in controls.into_iter().chain(["a/b/c/d/nested/.git/config"]) {
        t.run(format!("echo >> {control}")).protected();
    }
    t.run("touch .hg/dirstate packages/web/source").ok();
    t.run("echo >> a/b/mise.toml").opt("--allow-write", "a/b/mise.toml").ok();
}

fn a_granted_repository_keeps_the_defaults(t: &Fixture) {
    let library = t.repository(t.home.join("library"));
    t.write(library.join(".env"), "A=hidden");
    t.write(library.join(".mcp.json"), "{}");
    let in_library = |script: &str| t.run(format!("cd ../library && {script}")).opt("--allow-write", &library);
    in_library("cat .env").forbidden();
    in_library("echo >> .mcp.json").protected();
    in_library("touch .git/hooks/pre-commit").fails();
    in_library("touch source").ok();
    assert!(!t.exists(library.join(".git/hooks/pre-commit")));

    let key = t.write(t.home.join("keys/deploy.pem"), pem("PRIVATE KEY", "meant"));
    t.run("cat ../keys/deploy.pem").opt("--allow-read", key.parent().unwrap()).ok();
}

fn a_search_passes_over_forbidden_files(t: &Fixture) {
    t.write("web/.env", "A=hidden");
    t.write("src/main.rs", "");
    let glob_of = |input| {
        let call = json!({ "session_id": "s", "cwd": t.project, "tool_name": "Grep", "tool_input": input });
        let answer = t.sandboxed("hook").args(["claude"]).stdin(call.to_string()).exits(0).json();
        answer["hookSpecificOutput"]["updatedInput"]["glob"].clone()
    };
    assert_eq!(glob_of(json!({ "pattern": "A" })), "!**/web/.env");
    assert_eq!(glob_of(json!({ "pattern": "A", "path": "web", "glob": ".env*" })), ".env* !**/.env");
    assert!(glob_of(json!({ "pattern": "A", "path": "src" })).is_null());
}

fn the_clipboards_code_does_not_reach_a_terminal(t: &Fixture) {
    let script = r"printf 'one\033]52'; sleep 0.1; printf ';c;eA==\007two'";
    let shown = t.run(script).terminal().finish().stdout;
    assert!(shown.contains("one") && shown.contains("two") && !shown.contains("eA=="), "{shown:?}");
    assert_eq!(t.run(script).ok(), "one\x1b]52;c;eA==\x07two");
}
