//! How rules are loaded and what they decide, seen through `policy check`. No sandbox is started.

#[path = "support/world.rs"]
mod world;

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use serde_json::{Value, json};
use world::World;

const USERS: &str = "../.gemini/policies/user.toml";
const PROJECTS: &str = ".cofferdam/policies/project.toml";
const GUARDRAILS: &str = include_str!("../src/front/cli/init/guardrails.toml");

impl World {
    #[track_caller]
    fn check(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[&["policy", "check", "--json"], args].concat())).unwrap()
    }

    fn warnings(&self) -> String {
        String::from_utf8(self.call(&["policy", "check", "-c", "true"]).stderr).unwrap()
    }

    #[track_caller]
    fn decides(&self, decision: &str, lines: &[&str]) {
        let verdicts = lines.iter().map(|line| (line, self.check(&["--mode", "yolo", "-c", line])));
        let wrong: Vec<_> = verdicts.filter(|(_, verdict)| verdict["decision"] != decision).collect();
        assert!(wrong.is_empty(), "expected {decision}: {wrong:#?}");
    }
}

fn rule(tool: &str, decision: &str, priority: u16, more: &str) -> String {
    format!("[[rule]]\ntoolName = '{tool}'\ndecision = '{decision}'\npriority = {priority}\n{more}\n")
}

fn shell(decision: &str, priority: u16, more: &str) -> String {
    rule("run_shell_command", decision, priority, more)
}

fn prefix(decision: &str, priority: u16, prefix: &str) -> String {
    shell(decision, priority, &format!("commandPrefix = '{prefix}'"))
}

fn users(rules: &[String]) -> World {
    World::with(&[(USERS, &rules.concat())])
}

#[test]
fn a_verdict_names_the_part_the_rule_and_the_message() {
    let world = users(&[prefix("allow", 1, "ls"), shell("deny", 1, "commandPrefix = 'rm'\ndeny_message = 'Keep it.'")]);
    let rule = format!("{}:6", USERS.replace("..", "~"));
    let expected = json!({"decision": "deny", "rule": rule, "message": "Keep it.", "part": "rm a"});
    assert_eq!(world.check(&["-c", "ls && rm a"]), expected);
    let text = world.ok(&["policy", "check", "-c", "ls && rm a"]);
    assert!(["deny", "rm a", &rule, "commandPrefix", "Keep it."].iter().all(|it| text.contains(it)), "{text}");
}

#[test]
fn a_command_regex_is_tied_to_the_command() {
    let patterns = ["^sudo( |$)", "halt\"", "push|pull", "git .*main", r"curl .*\| *sh"];
    let world = users(&patterns.map(|it| shell("deny", 1, &format!("commandRegex = '{it}'"))));
    world.decides("deny", &["sudo ls", "sudo", "ls; halt", "pull", "git push o main", "curl x | sh"]);
    world.decides("allow", &["sudoku", "echo sudo", "halt now", "git pull", "curl x | wc"]);
    let args = r#"{"command": "git push", "description": "to main"}"#;
    assert_eq!(world.check(&["--tool", "run_shell_command", "--args", args])["decision"], "allow");
}

#[test]
fn each_command_is_judged_and_the_strictest_wins() {
    let world = users(&[prefix("allow", 9, "ls"), prefix("allow", 9, "env"), prefix("ask_user", 1, "wc")]);
    assert!(world.check(&["-c", "ls | ls"])["rule"].is_string());
    assert!(world.check(&["-c", "ls | sort"])["rule"].is_null());
    world.decides("ask_user", &["ls | wc", "ls $(wc a)", "env wc"]);
    let closed = users(&[shell("allow", 9, "commandRegex = 'ls$'"), shell("deny", 1, "")]);
    closed.decides("allow", &["ls", "ls && (ls)"]);
    closed.decides("deny", &["ls | sort"]);
}

#[test]
fn a_denial_sees_through_spelling_and_leaves_data_alone() {
    let world = users(&[prefix("deny", 1, "git push"), prefix("allow", 2, "git push fork")]);
    world.decides("deny", &["git -C d push", "A=1 git push", "/usr/bin/git push", "x && git push"]);
    world.decides("deny", &["bash -lc 'git push'", "git push fork; git push"]);
    world.decides("allow", &["git commit -m 'git push'", "cat <<E\ngit push\nE", "git pushy", "git push fork a"]);
}

#[test]
fn an_allow_rule_covers_redirection_only_if_it_says_so() {
    let world = users(&[prefix("allow", 1, "ls"), shell("allow", 1, "commandPrefix = 'wc'\nallowRedirection = true")]);
    assert_eq!(world.check(&["-c", "ls > a"])["decision"], "ask_user");
    assert_eq!(world.check(&["-c", "wc > a"])["decision"], "allow");
    world.decides("allow", &["ls > a"]);
}

#[test]
fn every_condition_narrows_a_rule() {
    let cases: [(&str, &str, &[&str], &[&str]); 7] = [
        ("t", "modes = ['plan']", &["t", "--mode", "plan"], &["t"]),
        ("t", "interactive = false", &["t", "--headless"], &["t"]),
        ("*", "subagent = 'a'", &["t", "--subagent", "a"], &["t", "--subagent", "b"]),
        ("t", "mcpName = 's'", &["t", "--mcp-server", "s"], &["t"]),
        ("mcp_s_*", "", &["mcp_s_t"], &["t", "--mcp-server", "s_2"]),
        ("t", r#"argsPattern = '\x00"a":1'"#, &["t", "--args", r#"{"a":1}"#], &["t", "--args", r#"{"b":{"a":1}}"#]),
        ("t", r"commandRegex = '\.env$'", &["t", "--args", r#"{"p":"a/.env"}"#], &["t", "--args", r#"{"p":".envy"}"#]),
    ];
    for (tool, condition, hit, miss) in cases {
        let world = users(&[rule(tool, "deny", 1, condition)]);
        let decisions = [hit, miss].map(|args| world.check(&[&["--tool"], args].concat())["decision"].clone());
        assert_eq!(decisions, ["deny", "allow"], "{tool} {condition}");
    }
}

#[test]
fn annotations_must_all_be_equal() {
    use cofferdam::{Audience, Decision, GlobalSandboxOptions, Mode, Rules, ToolCall};
    let world = users(&[rule("*", "deny", 1, "toolAnnotations = { readOnlyHint = false }")]);
    let rules = Rules::load(&GlobalSandboxOptions::new(&world.home).policy_file(world.path(USERS))).unwrap();
    let calls = [false, true].map(|hint| ToolCall::new("t", json!({})).annotation("readOnlyHint", hint));
    let decisions = calls.map(|call| rules.check_tool(&call, Mode::Yolo, Audience::Headless).decision);
    assert_eq!(decisions, [Decision::Deny, Decision::Allow]);
}

#[test]
fn a_project_denies_at_once_and_allows_once_trusted() {
    let rules = [prefix("deny", 1, "git"), prefix("allow", 2, "git log"), prefix("allow", 999, "rm")].concat();
    let world =
        World::with(&[(PROJECTS, &rules), (USERS, &[prefix("allow", 0, "rm"), prefix("deny", 0, "rm")].concat())]);
    world.decides("deny", &["git log"]);
    assert!(world.warnings().contains("cofferdam trust"));
    assert!(world.ok(&["trust", "--yes"]).contains("git log"));
    world.write(PROJECTS, &format!("# A comment\n{rules}{}", prefix("deny", 1, "halt")));
    world.decides("allow", &["git log"]);
    world.decides("deny", &["rm a", "halt"]);
    world.write(PROJECTS, &rules.replace("rm", "mv"));
    world.decides("deny", &["git log"]);
}

#[test]
fn a_project_chooses_the_mode_only_once_trusted() {
    let rules = shell("deny", 1, "modes = ['default']");
    let world = World::with(&[("r", &rules), (".cofferdam/config.toml", "mode='yolo'\npolicy=['r']")]);
    assert_eq!(world.check(&["-c", "ls"])["decision"], "deny");
    world.ok(&["trust", "--yes"]);
    assert_eq!(world.check(&["-c", "ls"])["decision"], "allow");
}

#[test]
fn an_administrators_rules_count_only_if_nobody_else_could_write_them() {
    let world =
        World::with(&[("../system/policies/a.toml", &prefix("deny", 0, "ls")), (USERS, &prefix("allow", 999, "ls"))]);
    if world.home.metadata().unwrap().uid() == 0 {
        world.decides("deny", &["ls"]);
    }
    fs::set_permissions(world.home.join("system/policies"), fs::Permissions::from_mode(0o777)).unwrap();
    world.decides("allow", &["ls"]);
    assert!(world.warnings().contains("must belong to root"));
}

#[test]
fn named_rules_are_obeyed_shown_and_protected() {
    let world = World::with(&[("r/a.toml", &prefix("deny", 1, "ls")), ("r/sandbox.toml", "broken")]);
    assert_eq!(world.check(&["--policy", "r", "-c", "ls"])["decision"], "deny");
    let config: Value = serde_json::from_str(&world.ok(&["config", "--json", "--policy", "r"])).unwrap();
    assert_eq!(config["policy"]["value"], json!(["~/project/r/a.toml"]));
    assert_eq!(config["protect"]["value"], json!(["~/project/r"]));
    assert_eq!(world.call(&["policy", "check", "--policy", "typo", "-c", "ls"]).status.code(), Some(125));
}

#[test]
fn a_broken_file_stops_the_run_at_its_line() {
    let long = format!("commandRegex = '{}'", "a".repeat(2049));
    let fifth = ["= 1", "commandRegex = '('", "argsPattern = '[z-a]'", "modes = ['fast']", "interactive = 1", &long];
    let others = [(shell("block", 1, ""), 3), (shell("deny", 1000, ""), 4), ("\n[[rule]]\ndecision='deny'".into(), 2)];
    for (text, line) in fifth.map(|it| (shell("deny", 1, it), 5)).into_iter().chain(others) {
        let output = users(&[text]).call(&["policy", "check", "-c", "ls"]);
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(125) && complaint.contains(&format!("user.toml:{line}:")), "{complaint}");
    }
}

#[test]
fn what_can_never_match_gets_a_warning() {
    let dead = [rule("mcp_*_t", "deny", 1, ""), shell("deny", 1, "argsPattern = '^git'"), prefix("allow", 1, "")];
    for text in dead {
        assert!(users(&[text]).warnings().contains("can never match"));
    }
    let slip = users(&[shell("allow", 1, "commandPrefx = 'ls'")]);
    assert!(slip.warnings().contains("did you mean commandPrefix?"));
    assert!(slip.check(&["-c", "rm a"])["rule"].is_null());
}

#[test]
fn what_cannot_be_judged_is_refused() {
    let world = users(&[shell("allow", 1, r"commandRegex = '(a+)+\1b'")]);
    world.decides("allow", &["aab", "echo 'open"]);
    world.decides("deny", &[&"a".repeat(60)]);
    users(&[prefix("ask_user", 1, "rm")]).decides("deny", &["echo 'open", &"$(".repeat(10_000)]);
}

#[test]
fn the_guardrails_deny_in_yolo_mode() {
    let world = World::with(&[(PROJECTS, GUARDRAILS)]);
    assert_eq!(world.warnings(), "");
    let lines = [
        "git push origin main",
        "cd a && git -C . push -u origin \"master\" 2>&1",
        "git push origin HEAD:main",
        "git push origin a:refs/heads/main",
        "git push --all",
        "git push",
        "git push -q origin 2>&1 | tail",
        "git push -u origin HEAD >log",
        "git push origin +branch",
        "git push -f",
        "git push origin a --force-with-lease",
        "git checkout main && git merge x",
        "cd a; git switch master\ngit pull && git merge --no-ff x",
        "git checkout main && git push",
        "gh pr merge 1",
        "echo \"it's\" >> docs/NEWS_FEED.md",
        "{ date; } >\"A_FEED.md\"",
        "cat > A_FEED.md <<E\nx\nE",
        "./scripts/deploy.sh --production",
        "bash scripts/deploy.sh -v --production",
        "echo {} > .gemini/settings.json",
        "sed -i s/a/b/ .claude/settings.json",
        "rm -r .cofferdam",
        "cp a ~/.gemini/policies/",
        "cofferdam trust --yes",
    ];
    world.decides("deny", &lines);
}

#[test]
fn the_guardrails_leave_ordinary_work_alone() {
    let lines = [
        "git commit -am 'fix' && git push -u origin agent/experiment/fix-main-menu",
        "git push origin main:agent/main --follow-tags",
        "git push --tags; git push origin HEAD:agent/a",
        "git push origin agent/a && git checkout main",
        "git push origin agent/a\ngit checkout main",
        "git checkout main && git pull && git checkout agent/a && git merge main",
        "git commit -m 'no git push --force origin main; git checkout main && git merge x'",
        "git commit -m \"never echo > A_FEED.md or gh pr merge\"",
        "git commit -F - <<E\ngit checkout main && git merge x\necho > A_FEED.md\nE",
        "./scripts/append-feed.sh NEWS_FEED.md hello > /tmp/log",
        "./scripts/deploy.sh",
        "cat CLAUDE.md .gemini/settings.json scripts/deploy.sh; wc < A_FEED.md",
        "sed -n 1p .claude/settings.json; cp .claude/settings.json /tmp",
    ];
    World::with(&[(PROJECTS, GUARDRAILS)]).decides("allow", &lines);
}

#[test]
fn the_guardrails_keep_file_tools_off_instructions_feeds_and_settings() {
    let world = World::with(&[(PROJECTS, GUARDRAILS)]);
    let check = |tool, path| {
        let args = json!({"file_path": path, "content": "\"file_path\":\"CLAUDE.md\""}).to_string();
        world.check(&["--mode", "yolo", "--tool", tool, "--args", &args])
    };
    for path in ["CLAUDE.md", "/p/GEMINI.md", "a/AGENTS.md", "/p/A_FEED.md", "/p/.claude/settings.json", ".mcp.json"] {
        for verdict in [check("write_file", path), check("replace", path)] {
            assert!(verdict["decision"] == "deny" && verdict["message"].is_string(), "{path}: {verdict}");
        }
        assert_eq!(check("read_file", path)["decision"], "allow");
    }
    for path in ["/tmp/notes.md", "NOT_CLAUDE.md", "src/.pipeline"] {
        assert_eq!(check("write_file", path)["decision"], "allow");
    }
}

#[test]
fn init_names_a_users_rule_that_lifts_a_guardrail() {
    let warnings = |world: World| String::from_utf8(world.call(&["init", "--guardrails"]).stderr).unwrap();
    assert_eq!(warnings(World::with(&[(USERS, &prefix("allow", 1, "ls"))])), "");
    assert!(warnings(World::with(&[(USERS, &prefix("allow", 1, "git"))])).contains("user.toml:1"));
}
