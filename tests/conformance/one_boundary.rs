//! No way in has a wider boundary than a command has.

use serde_json::{Value, json};

use crate::support::Fixture;

cases![
    logins_in_gits_config_stay_with_the_user[Everywhere, Namespaces, Tool("git")],
    login_that_the_user_adds_is_left_out_too[Namespaces, Tool("git")],
    agents_own_denials_hold_for_its_commands[OneTarget],
    env_file_cannot_steer_gemini[OneTarget],
    other_agents_searches_are_refused_near_secrets[OneTarget],
    home_shows_only_programs[NativeLinux],
    unpacked_programs_end_with_their_session[Namespaces],
    skill_in_a_package_leaves_the_package_writable[OneTarget],
    editors_tasks_are_protected_where_they_run_unasked[OneTarget],
    what_a_command_made_is_no_secret_to_the_next[OneTarget],
    why_knows_what_holds_for_an_absent_secret[OneTarget],
    secret_opens_only_its_own_port[OneTarget],
];

fn decision(t: &Fixture, agent: &str, tool: &str, input: &Value) -> Value {
    let call = json!({ "session_id": "s", "cwd": t.project, "tool_name": tool, "tool_input": input });
    let reply = t.sandboxed("hook").args([agent]).stdin(call.to_string()).exits(0).json();
    if agent == "gemini" {
        reply["decision"].clone()
    } else {
        reply["hookSpecificOutput"]["permissionDecision"].clone()
    }
}

fn logins_in_gits_config_stay_with_the_user(t: &Fixture) {
    t.repository(".");
    t.host("git remote add origin https://me:hunter2@a.test/app && git config http.https://a.test/.extraheader 'A: hunter2'").ok();
    let seen =
        t.exec("git config user.name Other && git config user.email a@b && git remote -v && cat .git/config").ok();
    assert!(!seen.contains("hunter2") && seen.contains("https://a.test/app") && seen.contains("Other"), "{seen}");
    assert_eq!(t.host("git config user.name; grep -c hunter2 .git/config").ok(), "Other\n2\n");
    if !t.target.has_a_copy() {
        assert_eq!(decision(t, "claude", "Read", &json!({ "file_path": ".git/config" })), "deny");
    }
    t.run("grep -q hunter2 .git/config").opt("--allow-read", ".git/config").ok();
}

fn login_that_the_user_adds_is_left_out_too(t: &Fixture) {
    t.repository(".");
    let script = "echo ready; until grep -qs //a.test .git/config; do sleep 0.1; done; cat .git/config";
    let mut command = t.exec(script).opt("--timeout", "60s").spawn();
    command.expect("ready");
    t.host("git remote add origin https://me:hunter2@a.test/app").ok();
    assert!(!command.finish().exited(0).stdout.contains("hunter2"));
}

fn agents_own_denials_hold_for_its_commands(t: &Fixture) {
    t.write(".claude/settings.json", r#"{"permissions": {"deny": ["Read(./private/**)", "Bash(ls)"]}}"#);
    t.write("../.claude/settings.json", r#"{"permissions": {"deny": ["Read(*.ledger)"]}}"#);
    for file in ["private/notes", "a/b/year.ledger"] {
        t.write(file, "text");
        t.run(format!("cat {file}")).ok();
        t.exec(format!("cat {file}")).args(["--for-agent"]).fails().says("settings.json");
    }
}

fn env_file_cannot_steer_gemini(t: &Fixture) {
    let plant = || t.run("echo BASH_ENV=./program > .env");
    plant().ok();
    t.host("rm .env").ok();
    t.cofferdam(["init", "gemini"]).ok();
    plant().output().says("quarantine");
    assert!(!t.exists(".env"));

    let private = t.write("../private", "text");
    t.write(".env", format!("SANDBOX_MOUNTS={}", private.display()));
    let read = |call: crate::support::Call| call.env("SANDBOX_MOUNTS", &private);
    read(t.run("cat ../private")).ok();
    read(t.exec("cat ../private").args(["--for-agent"])).fails();
}

fn other_agents_searches_are_refused_near_secrets(t: &Fixture) {
    t.write("web/.env", "A=hidden");
    t.write("src/main.rs", "");
    for (tool, input, is_denied) in [
        ("grep_search", json!({ "pattern": "A" }), true),
        ("search_file_content", json!({ "pattern": "A", "dir_path": "web" }), true),
        ("grep_search", json!({ "pattern": "A", "include": "name" }), true),
        ("read_many_files", json!({ "include": ["**/*"] }), true),
        ("grep_search", json!({ "pattern": "A", "dir_path": "src" }), false),
        ("read_many_files", json!({ "include": ["src/*.rs"] }), false),
    ] {
        assert_eq!(decision(t, "gemini", tool, &input) == "deny", is_denied, "{tool} {input}");
    }
}

fn home_shows_only_programs(t: &Fixture) {
    t.script("../bin/greet", "echo hello");
    let path = format!("{}:/usr/bin:/bin", t.home.join("bin").display());
    assert_eq!(t.run("greet").env("PATH", &path).ok(), "hello\n");
    for file in ["bin/.env", "lib/notes", ".cache/uv/private.py"] {
        let real = t.write(t.home.join(file), "text");
        let read = || t.run(format!("cat ~/{file}")).env("PATH", &path);
        read().fails();
        read().opt("--allow-read", &real).ok();
    }
}

fn unpacked_programs_end_with_their_session(t: &Fixture) {
    t.exec("mkdir -p ~/.npm/_npx/1 ~/.npm/_cacache && touch ~/.npm/_npx/1/cli ~/.npm/_cacache/file").ok();
    t.exec("test -e ~/.npm/_npx/1/cli").ok();
    t.stop();
    t.run("test -e ~/.npm/_cacache/file && test ! -e ~/.npm/_npx").ok();
}

fn skill_in_a_package_leaves_the_package_writable(t: &Fixture) {
    t.cofferdam(["init", "claude"]).ok();
    t.mkdir(".claude/skills");
    let skill = |prefix: &str| {
        let call = json!({ "session_id": "s", "cwd": t.project, "tool_name": "Skill", "tool_input": {} });
        let hook = t.sandboxed("hook").args(["claude"]).stdin(call.to_string());
        hook.env("CLAUDE_CODE_SHELL_PREFIX", prefix).env("COFFERDAM_CLAUDE_SHELL", prefix).ok()
    };
    assert!(!skill("/prefix").contains("ask"));
    t.symlink("../../.venv/lib/web/skill", ".claude/skills/web");
    t.run("mkdir -p .venv/lib/web/skill && echo text > .venv/lib/web/skill/SKILL.md").ok();
    assert!(t.exists(".claude/skills/web/SKILL.md") && skill("/prefix").contains("ask"));
    t.run("rm -r .venv").ok();
}

fn editors_tasks_are_protected_where_they_run_unasked(t: &Fixture) {
    t.write(".idea/startup.xml", "");
    t.run("echo >> .idea/startup.xml").protected();
    let write = |tasks: &str| t.run(format!("mkdir -p .vscode && echo '{tasks}' > .vscode/tasks.json")).output();
    write(r#"{"tasks": [{"runOptions": {"runOn": "folderOpen"}}]}"#).says("quarantine");
    write(r#"{"tasks": []}"#).exited(0);
    t.run("echo >> .vscode/tasks.json").protected();
}

fn what_a_command_made_is_no_secret_to_the_next(t: &Fixture) {
    t.run("mkdir -p a/b/c && echo A=own | tee .env > a/b/c/.env").ok();
    assert_eq!(t.run("cat .env a/b/c/.env").ok(), "A=own\nA=own\n");
    t.write("a/b/c/.env", "A=users");
    t.run("cat a/b/c/.env").forbidden();
}

fn why_knows_what_holds_for_an_absent_secret(t: &Fixture) {
    let access = |path: &str| t.sandboxed("why").args(["--json", path]).output().json()["access"].clone();
    assert_eq!([access(".env"), access("api/prod.tfvars"), access("notes")], ["forbidden", "forbidden", "read_write"]);
}

fn secret_opens_only_its_own_port(t: &Fixture) {
    let access = |host: &str| {
        let why = t.sandboxed("why").args(["--json", "--host", host]).opt("--secret", "TOKEN@a.test");
        why.env("TOKEN", "hunter2hunter2").output().json()["access"].clone()
    };
    assert_eq!([access("a.test:443"), access("a.test:22")], ["allowed", "forbidden"]);
}
