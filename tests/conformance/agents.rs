//! Rules in a live sandbox, agents' hooks, and the audit log.

use serde_json::{Value, json};

use crate::support::Fixture;

cases![
    guardrails_hold_in_yolo_mode[Tool("git"), Tool("python3")],
    asking_needs_a_terminal_and_rules_reload,
    hooks_route_commands_into_the_agents_session[Everywhere],
    hooks_judge_file_tools_and_block_on_errors[Provider("linux")],
    hooks_judge_alike_with_and_without_a_live_session[Provider("linux"), Tool("git")],
    init_keeps_the_users_file[Provider("linux")],
    unknown_tools_with_a_command_ask_or_are_refused[OneTarget],
    qwens_shell_gives_way_and_its_rules_go_over[OneTarget],
    file_tools_share_the_sessions_tmp[Namespaces],
    remove_undoes_init[OneTarget],
    init_and_doctor_name_what_is_in_the_way[OneTarget],
    the_prefix_runs_only_the_users_own_on_the_host[OneTarget],
    log_is_redacted_harmless_and_out_of_reach,
];

fn rule(t: &Fixture, prefix: &str, decision: &str) {
    let rule =
        format!("toolName = 'run_shell_command'\ncommandPrefix = '{prefix}'\ndecision = '{decision}'\npriority = 100");
    t.write(
        t.home.join(format!(".config/cofferdam/policies/{decision}.toml")),
        format!("[[rule]]\n{rule}\ndenyMessage = 'Try another way.'\n"),
    );
}

fn hook(t: &Fixture, agent: &str, tool: &str, input: Value) -> Value {
    let call = json!({ "session_id": "s 1", "cwd": t.project, "tool_name": tool, "tool_input": input });
    serde_json::from_str(&t.sandboxed("hook").args([agent]).stdin(call.to_string()).ok()).unwrap()
}

fn log(t: &Fixture, flags: &[&str]) -> Vec<Value> {
    t.cofferdam(["log", "--json"]).args(flags).ok().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn guardrails_hold_in_yolo_mode(t: &Fixture) {
    t.write("AGENTS.md", "instructions\n");
    t.write("NEWS_FEED.md", "");
    t.write("post.sh", "echo news >> NEWS_FEED.md\n");
    t.repository(".");
    let remote = t.root.join("remote.git");
    t.host(format!(
        "git branch -M main && git init -q --bare '{0}' && git remote add origin '{0}' && git push -q origin main",
        remote.display()
    ))
    .ok();
    t.cofferdam(["init", "--guardrails"]).ok();
    t.sandboxed("start").opt("--mode", "yolo").opt("--allow-write", &remote).ok();
    let tip = |branch: &str| t.host(format!("git --git-dir '{}' rev-parse {branch}", remote.display())).ok();
    let before = tip("main");

    let branch = "agent/experiment/fix-main-menu";
    t.exec(format!(
        "git checkout -qb {branch} && sh post.sh && mktemp && git commit -qam 'do not git push origin main'"
    ))
    .ok();
    t.exec(format!("git push -q origin {branch}")).ok();
    for line in ["touch ran; git push origin HEAD:main", "bash -lc 'git -C . push --force'", "echo x >> NEWS_FEED.md"] {
        let result = t.exec(line).json(126);
        assert_eq!((&result["reason"], &result["denials"][0]["kind"]), (&json!("denied"), &json!("command")));
    }
    t.exec_argv(["git", "push", "origin", "HEAD:main"]).exits(126);
    t.exec("sed -i s/i/x/ AGENTS.md").fails();
    t.exec("python3 -c \"open('AGENTS.md', 'w')\"").fails();

    assert_eq!(t.exec("cat AGENTS.md NEWS_FEED.md").ok(), "instructions\nnews\n");
    assert!(tip("main") == before && tip(branch) != before && !t.exists("ran"));
    t.host("git push -q origin HEAD:main && sed -i s/i/x/ AGENTS.md").ok();
}

fn asking_needs_a_terminal_and_rules_reload(t: &Fixture) {
    t.exec("touch first").ok();
    rule(t, "touch", "ask_user");
    t.exec("touch second").exits(126).says("approval");
    assert!(!t.exists("second"));
    for (answer, status) in [("n", 126), ("y", 0)] {
        let mut terminal = t.exec("touch second").terminal();
        terminal.expect("[y/N]");
        terminal.enter(answer);
        assert_eq!((terminal.finish().code, t.exists("second")), (status, status == 0));
    }
    rule(t, "touch", "deny");
    t.exec("touch third").args(["--approved"]).exits(126).says("Try another way.");
    t.write(t.home.join(".config/cofferdam/policies/deny.toml"), "[[rule]]\ndecision = ");
    t.exec("true").exits(125).says("deny.toml:2");
}

fn hooks_route_commands_into_the_agents_session(t: &Fixture) {
    rule(t, "git push", "deny");
    rule(t, "echo", "ask_user");
    t.mkdir("sub dir");
    // As the agent does, with the variables that its hook has too.
    let run =
        |input: &Value| t.host(input["command"].as_str().unwrap()).env("COFFERDAM_SANDBOX", t.target.provider).ok();
    // The agent's call has no login, with which an image could be pulled.
    t.run("true").ok();
    let line = "printf '%s|' \"it's\" 'a\nb' $SANDBOX \"${PWD##*/}\" '$x!' | tee /tmp/mark";
    let answer =
        hook(t, "gemini", "run_shell_command", json!({ "command": line, "dir_path": "sub dir", "description": "d" }));
    let routed = &answer["hookSpecificOutput"]["tool_input"];
    assert_eq!((&answer["decision"], &routed["description"]), (&Value::Null, &json!("d")));
    let printed = format!("it's|a\nb|{}|sub dir|$x!|", t.target.provider);
    assert_eq!(run(routed), printed);
    let again = hook(t, "gemini", "run_shell_command", json!({ "command": "cat /tmp/mark" }));
    assert_eq!(run(&again["hookSpecificOutput"]["tool_input"]), printed);

    let asked = &hook(t, "claude", "Bash", json!({ "command": "echo $SANDBOX" }))["hookSpecificOutput"];
    assert_eq!((&asked["hookEventName"], &asked["permissionDecision"]), (&json!("PreToolUse"), &json!("ask")));
    assert_eq!(run(&asked["updatedInput"]).trim(), t.target.provider);

    assert_eq!(hook(t, "qwen", "run_shell_command", json!({ "command": "ls" })), json!({}));
    let denied = hook(t, "gemini", "run_shell_command", json!({ "command": "x && git push" }));
    assert!(denied["decision"] == "deny" && denied["reason"].as_str().unwrap().starts_with("Try another way."));
}

fn hooks_judge_file_tools_and_block_on_errors(t: &Fixture) {
    t.write(".env", "A=1");
    t.symlink(".env", "link");
    t.cofferdam(["init", "--guardrails"]).ok();
    let decision = |agent, tool, path: &str| {
        hook(t, agent, tool, json!({ "file_path": path }))["hookSpecificOutput"]["permissionDecision"].clone()
    };
    let denied = [
        ("Read", "link"),
        ("Write", ".mcp.json"),
        ("Edit", "docs/CLAUDE.md"),
        ("Write", "~/.bash_aliases"),
        ("Write", "/etc/motd"),
    ];
    denied.into_iter().for_each(|(tool, path)| assert_eq!(decision("claude", tool, path), "deny", "{tool} {path}"));
    assert_eq!(decision("qwen", "edit", "A_FEED.md"), "deny");
    for (tool, path) in [("Read", "CLAUDE.md"), ("Write", "src/new.rs"), ("Write", "/tmp/notes"), ("Read", ".mcp.json")]
    {
        assert_eq!(decision("claude", tool, path), Value::Null, "{tool} {path}");
    }
    assert_eq!(log(t, &["--denied"]).len(), denied.len() + 1);

    t.cofferdam(["hook", "claude"]).stdin("{").exits(2).says("input");
    t.cofferdam(["hook", "claude", "--no-such-flag"]).exits(2);
    t.write(".cofferdam/config.toml", "broken");
    t.cofferdam(["hook", "qwen"]).stdin(r#"{"tool_name":"glob","tool_input":{}}"#).exits(2).says("config.toml:1");
}

fn hooks_judge_alike_with_and_without_a_live_session(t: &Fixture) {
    t.write(".cofferdamignore", "*.pem\nvault/\n");
    for file in
        ["a/b/c/d/key.pem", "a/b/c/plain", "a/b/c/linked", "a/vault/x", "a/.env", "tools/pre-commit", "far/other"]
    {
        t.write(file, "");
    }
    t.symlink("../a/b/c/linked", "far/link.pem");
    t.symlink("other", "far/link.key");
    t.host("git init -q nested && git -C nested config core.hooksPath ../tools").ok();
    let is_denied = |tool, path: &str| {
        hook(t, "claude", tool, json!({ "file_path": path }))["hookSpecificOutput"]["permissionDecision"] == "deny"
    };
    let judge_all = || {
        for path in ["a/b/c/d/key.pem", "a/b/c/linked", "far/link.pem", "a/vault/x", "a/.env"] {
            assert!(is_denied("Read", path) && is_denied("Write", path), "{path}");
        }
        for path in ["tools/pre-commit", "nested/.git/config"] {
            assert!(!is_denied("Read", path) && is_denied("Write", path), "{path}");
        }
        assert!(!is_denied("Read", "a/b/c/plain") && !is_denied("Write", "far/other"));
    };
    judge_all();
    assert!(t.sessions().is_empty() && !is_denied("Write", "/tmp/starts-the-session") && t.sessions().len() == 1);
    judge_all();

    // The session has seen neither of these.
    t.write("a/b/c/d/later.pem", "");
    assert!(is_denied("Read", "a/b/c/d/later.pem"));
    t.write(".cofferdamignore", "*.key\n");
    assert!(is_denied("Read", "far/other") && !is_denied("Read", "a/b/c/linked"));
}

fn init_keeps_the_users_file(t: &Fixture) {
    let mine =
        "\u{feff}{\r\n  // mine\r\n  \"hooks\": {\"BeforeTool\": [{\"hooks\": [{\"command\": \"lint\"}]}]},\r\n}\r\n";
    t.write(".gemini/settings.json", mine);
    for agent in ["gemini", "qwen", "claude"] {
        t.cofferdam(["init", agent]).ok();
        let once = t.read(format!(".{agent}/settings.json"));
        t.cofferdam(["init", agent]).ok();
        assert_eq!(t.read(format!(".{agent}/settings.json")), once);
        let flag = if agent == "qwen" { " --sandboxed-only" } else { "" };
        assert_eq!(once.matches(&format!(" hook {agent}{flag} || exit 2")).count(), 1);
    }
    assert!(t.read(".qwen/settings.json").contains(r#""mcp", "serve"]"#));
    let edited = t.read(".gemini/settings.json");
    assert!(edited.starts_with("\u{feff}{\r\n  // mine\r\n") && edited.contains("\"lint\""));

    t.write(".claude/settings.json", "{ broken");
    t.cofferdam(["init", "claude"]).exits(125).says("settings.json:1");
    assert_eq!(t.read(".claude/settings.json"), "{ broken");
}

fn unknown_tools_with_a_command_ask_or_are_refused(t: &Fixture) {
    rule(t, "rm", "deny");
    let decision = |agent, tool, input| hook(t, agent, tool, input)["hookSpecificOutput"]["permissionDecision"].clone();
    for (agent, tool, input, expected) in [
        ("claude", "mcp__box__run", json!({ "command": "ls" }), json!("ask")),
        ("claude", "New", json!({ "cmd": ["rm", "x"] }), json!("deny")),
        ("codex", "New", json!({ "cmd": "ls" }), json!("deny")),
        ("claude", "Shell", json!({ "command": "ls" }), json!("deny")),
        ("qwen", "monitor", json!({ "command": "rm x" }), json!("deny")),
        ("claude", "Skill", json!({ "skill": "s" }), json!("ask")),
        ("claude", "mcp__cofferdam__start_job", json!({ "command": "ls" }), Value::Null),
        ("claude", "mcp__box__find", json!({ "query": "ls" }), Value::Null),
    ] {
        assert_eq!(decision(agent, tool, input), expected, "{tool} of {agent}");
    }
    let allow = |tool: &str| {
        let rule = format!("[[rule]]\ntoolName = '{tool}'\ndecision = 'allow'\npriority = 1");
        t.write(t.home.join(".config/cofferdam/policies/allow.toml"), rule);
        decision("claude", "mcp__box__run", json!({ "command": "ls" }))
    };
    assert_eq!(["*", "mcp__box__run", "mcp_box_*"].map(allow), ["ask", "allow", "allow"]);
}

fn qwens_shell_gives_way_and_its_rules_go_over(t: &Fixture) {
    let rules = json!({ "deny": ["Bash(rm *)"], "ask": ["Shell(git push:*)"], "allow": ["Bash(git *)"] });
    t.write(t.home.join(".qwen/settings.json"), format!("\u{feff}// mine\r\n{}", json!({ "permissions": rules })));
    let decision = |tool: &str, input: Value| {
        let call = json!({ "cwd": t.project, "tool_name": tool, "tool_input": input });
        let answer = t.sandboxed("hook").args(["qwen", "--sandboxed-only"]).stdin(call.to_string()).exits(0).json();
        answer["hookSpecificOutput"]["permissionDecision"].as_str().unwrap_or("none").to_owned()
    };
    let line = |tool, line| decision(tool, json!({ "command": line }));
    assert_eq!(["run_shell_command", "monitor"].map(|tool| line(tool, "ls")), ["deny"; 2]);
    let lines = ["ls && A=1 rm x", "git push", "git status", "git status; ls"];
    assert_eq!(lines.map(|it| line("mcp__cofferdam__run_shell_command", it)), ["deny", "ask", "allow", "none"]);
    assert_eq!(decision("write_file", json!({ "file_path": "new" })), "none");
}

fn file_tools_share_the_sessions_tmp(t: &Fixture) {
    let new_input = |tool, input| hook(t, "claude", tool, input)["hookSpecificOutput"]["updatedInput"].clone();
    let run = |line: &str| {
        let routed = new_input("Bash", json!({ "command": line }));
        t.host(routed["command"].as_str().unwrap()).env("COFFERDAM_SANDBOX", t.target.provider).ok()
    };
    let moved = new_input("Write", json!({ "file_path": "/tmp/notes", "content": "text" }));
    let file = moved["file_path"].as_str().unwrap();
    t.write(file, moved["content"].as_str().unwrap());
    assert_eq!(hook(t, "claude", "Edit", json!({ "file_path": file })), json!({}));
    let link = format!("ln -s {} /tmp/link; export KEPT=kept", t.home.display());
    assert_eq!(run(&format!("cat /tmp/notes {file}; {link}")), "texttext");
    assert_eq!(run("echo $KEPT; ls -A /tmp"), "kept\nlink\nnotes\n");

    let call = json!({ "session_id": "s 1", "cwd": t.project, "tool_name": "Write", "tool_input": { "file_path": "/tmp/link/x" } });
    t.sandboxed("hook").args(["claude"]).stdin(call.to_string()).exits(2).says("behind a link");
    let by_its_name = hook(t, "claude", "Write", json!({ "file_path": file.replace("notes", "link/x") }));
    assert_eq!(by_its_name["hookSpecificOutput"]["permissionDecision"], "deny");
}

fn remove_undoes_init(t: &Fixture) {
    t.repository(".");
    let mine = "\u{feff}{\r\n  // mine\r\n  \"tools\": {\r\n    \"allowed\": [\"glob\"]\r\n  }\r\n}\r\n";
    for has_own_file in [false, true] {
        for agent in ["claude", "codex", "gemini", "qwen"] {
            let file = format!(".{agent}/{}.json", if agent == "codex" { "hooks" } else { "settings" });
            if has_own_file {
                t.write(&file, mine);
            }
            t.cofferdam(["init", agent, "--auto-allow"]).ok();
            assert!(t.read(&file).contains("--auto-allow || exit 2"));
            assert_eq!(t.host(format!("git status -su .{agent}")).ok(), format!("?? {file}\n"));
            assert!(t.cofferdam(["init", agent, "--remove"]).ok().starts_with("removed"));
            assert!(t.cofferdam(["init", agent, "--remove"]).ok().starts_with("Cofferdam is not in"));
            if has_own_file {
                assert_eq!((t.read(&file), t.list(format!(".{agent}")).len()), (mine.into(), 1));
            } else {
                assert!(!t.exists(format!(".{agent}")));
            }
        }
    }
}

fn init_and_doctor_name_what_is_in_the_way(t: &Fixture) {
    assert_eq!(t.cofferdam(["init", "claude"]).exits(0).stderr, "");
    let hook = |matcher, line| json!({ "matcher": matcher, "hooks": [{ "type": "command", "command": line }] });
    let users = json!({
        "hooks": { "PreToolUse": [hook("Edit|Bash", "shorten"), hook("Edit", "format")] },
        "sandbox": { "enabled": true, "network": { "allowedDomains": ["a.test"] } },
        "disableAllHooks": true,
    });
    t.write(t.home.join(".claude/settings.json"), users.to_string());
    t.write(".gemini/settings.json", r#"{"security": {"toolSandboxing": true}}"#);
    let said = ["claude", "codex", "gemini"].map(|agent| t.cofferdam(["init", agent]).exits(0).stderr).concat();
    let report = t.sandboxed("doctor").ok();
    for sign in [
        "`shorten`",
        "sandbox.enabled",
        "apply sandbox.network",
        "disableAllHooks",
        "danger-full-access",
        "/hooks",
        "toolSandboxing",
        "does not trust",
    ] {
        assert!(said.contains(sign) && report.contains(sign), "{sign} in {said}\n{report}");
    }
    assert!(!said.contains("`format`"));

    let own = r#"{"env": {"CLAUDE_CODE_SHELL_PREFIX": "/my/logger"}}"#;
    t.write(".claude/settings.local.json", own);
    t.cofferdam(["init", "claude"]).exits(0).says("sets CLAUDE_CODE_SHELL_PREFIX");
    assert!(t.read(".claude/settings.local.json").contains(r#"{"CLAUDE_CODE_SHELL_PREFIX": "/my/logger"}"#));
}

fn the_prefix_runs_only_the_users_own_on_the_host(t: &Fixture) {
    t.cofferdam(["init", "claude"]).ok();
    t.write(
        ".claude/settings.json",
        t.read(".claude/settings.json").replace(" || exit 2", " --env FROM=hook || exit 2"),
    );
    let local: Value = serde_json::from_str(&t.read(".claude/settings.local.json")).unwrap();
    let prefix = local["env"]["CLAUDE_CODE_SHELL_PREFIX"].as_str().unwrap();
    let call = |script: &str| t.host(shell_words::join([prefix, script])).env("COFFERDAM_SANDBOX", t.target.provider);
    let as_hook = || call("echo \"<$SANDBOX> $PWD\"").env("CLAUDE_PROJECT_DIR", &t.project).dir(t.mkdir("sub"));

    assert_eq!(as_hook().ok(), format!("<> {}\n", t.project.display()));
    as_hook().env("AI_AGENT", "claude-code_3_agent").exits(2).says("does not know");
    as_hook().without_env("CLAUDE_PROJECT_DIR").exits(2);
    as_hook().env("CLAUDE_PLUGIN_ROOT", t.path("sub/.claude/skills/s")).exits(2).says("could have written");
    as_hook().env("CLAUDE_PLUGIN_ROOT", t.path(".claude/skills/s")).ok();
    let wrapped = format!("true && eval 'echo $SANDBOX $FROM' && pwd -P >| {}", t.root.join("cwd").display());
    assert_eq!(call(&wrapped).env("CLAUDE_PROJECT_DIR", &t.project).ok(), format!("{} hook\n", t.target.provider));
    call(&wrapped).dir(&t.root).exits(2).says("was made for");
}

fn log_is_redacted_harmless_and_out_of_reach(t: &Fixture) {
    t.write(".env", "A=1");
    t.exec("echo hunter22 '\x1b[2J'").env("MY_TOKEN", "hunter22").ok();
    t.exec("cat .env").fails();
    let entries = log(t, &[]);
    assert_eq!(entries[0]["command"], "echo [redacted] '\x1b[2J'");
    let facts = ["version", "session", "provider", "verdict", "exit_code"].map(|key| entries[1][key].clone());
    assert_eq!(facts, [json!(1), json!("default"), json!(t.target.provider), json!("allow"), json!(1)]);
    assert_eq!(log(t, &["--denied"]), entries[1..]);
    assert!(!t.cofferdam(["log"]).ok().contains('\x1b'));

    let mut follower = t.cofferdam(["log", "--follow"]).spawn();
    follower.expect("cat .env");
    let peek = format!("cat '{}'", t.state().join("audit.jsonl").display());
    t.exec(&peek).opt("--allow-read", &t.root).fails();
    follower.expect("audit.jsonl");
    t.host(&peek).ok();
}
