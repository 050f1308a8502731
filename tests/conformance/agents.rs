//! Rules in a live sandbox, agents' hooks, and the audit log.

use serde_json::{Value, json};

use crate::support::Fixture;

cases![
    guardrails_hold_in_yolo_mode[Tool("git"), Tool("python3")],
    asking_needs_a_terminal_and_rules_reload,
    hooks_route_commands_into_the_agents_session,
    hooks_judge_file_tools_and_block_on_errors[Provider("linux")],
    init_keeps_the_users_file[Provider("linux")],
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

fn init_keeps_the_users_file(t: &Fixture) {
    let mine =
        "\u{feff}{\r\n  // mine\r\n  \"hooks\": {\"BeforeTool\": [{\"hooks\": [{\"command\": \"lint\"}]}]},\r\n}\r\n";
    t.write(".gemini/settings.json", mine);
    for agent in ["gemini", "qwen", "claude"] {
        t.cofferdam(["init", agent]).ok();
        let once = t.read(format!(".{agent}/settings.json"));
        t.cofferdam(["init", agent]).ok();
        assert_eq!(t.read(format!(".{agent}/settings.json")), once);
        assert_eq!(once.matches(&format!(" hook {agent} || exit 2")).count(), 1);
    }
    assert!(t.read(".qwen/settings.json").contains(r#""mcp", "serve"]"#));
    let edited = t.read(".gemini/settings.json");
    assert!(edited.starts_with("\u{feff}{\r\n  // mine\r\n") && edited.contains("\"lint\""));

    t.write(".claude/settings.json", "{ broken");
    t.cofferdam(["init", "claude"]).exits(125).says("settings.json:1");
    assert_eq!(t.read(".claude/settings.json"), "{ broken");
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
