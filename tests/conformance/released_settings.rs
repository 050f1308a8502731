//! Settings and approvals that a released build has written mean the same to the current one.

use std::fs;

use serde_json::{Value, json};

use crate::support::release::FIRST;
use crate::support::{Fixture, Likeness};

cases![
    what_init_wrote_means_the_same[Since(FIRST)],
    every_key_means_the_same[Since(FIRST)],
    approvals_of_settings_hold[Slow, Since(FIRST)],
    approvals_of_rules_hold[Since(FIRST)],
];

const CONFIG: &str = ".cofferdam/config.toml";
const USERS_CONFIG: &str = "../.config/cofferdam/config.toml";
const RULES: &str = ".cofferdam/policies/rules.toml";

const EVERY_KEY: &str = r#"
version = 1
provider = "podman"
fallback = "os"
image = "example.test/tools:1"
dockerfile = "Build"
build_args = { VERSION = "1.2", COUNT = 3 }
build_network = "host"
user = "1234:5678"
memory = "512m"
cpus = 1.5
pids = 100
timeout = "1h 30m"
read_only = true
forbid_gitignored = true
allow_read = ["~/data", "/opt/tools"]
allow_write = ["~/out"]
forbid = ["secrets", "**/*.pem"]
protect = ["AGENTS.md"]
env = ["PASSED", "SET=a b"]
network = "allowlist"
allow_domain = ["example.test", "*.example.test:443"]
deny_domain = ["bad.example.test"]
allow_host_port = [5432]
add_host = ["db.test:127.0.0.1"]
publish = ["8080:80"]
policy = ["more.toml"]
mode = "autoEdit"
"#;

/// A user who has said this must approve even a project's limits, image and provider.
const STRICT_USER: &str = "provider = 'os'\nimage = 'mine'\nmemory = '64m'\ncpus = 0.1\npids = 10\ntimeout = '1s'\n\
                           read_only = true\nforbid_gitignored = true";

// In these tables `«a|b»` is `a` in the file that is approved, and `b` in the changed one.

const OUR_GRANTS: &[&str] = &[
    "provider = '«none|docker»'",
    "provider = '«auto|docker»'",
    "provider = '«true|docker»'",
    "provider = '«docker|podman»'",
    "provider = '«podman|docker»'",
    "provider = '«bwrap|docker»'",
    "provider = '«linux|docker»'",
    "provider = '«seatbelt|docker»'",
    "«fallback|image» = 'os'",
    "image = 'example.test/tools:«1|2»'",
    "dockerfile = '«Build|Other»'",
    r#"build_args = { NAME = 'a "«b|c»" \ é', COUNT = 3 }"#,
    "build_network = '«host|none»'",
    "build_network = '«none|host»'",
    "user = '«root|1»'",
    "user = '1234:«5678|1»'",
    "memory = '«2g|3g»'",
    "memory = '«1.5g|3g»'",
    "memory = '«100000001|3g»'",
    "cpus = «2|3»",
    "cpus = «0.5|3»",
    "pids = «5000|5001»",
    "timeout = '«90s|2m»'",
    "timeout = '«36h 1500ms|2m»'",
    "«read_only|forbid_gitignored» = false",
    "«forbid_gitignored|read_only» = false",
    "allow_«read|write» = ['~/data', '/opt/tools/', '../beside', '/opt/all/**', '~/logs/*.log']",
    "allow_«write|read» = ['~/data', '/opt/tools/', '.git/config', '~/logs/*.log']",
    "env = ['«PASSED|OTHER»']",
    r#"env = ['SET=a "«b|c»" \ é', "LINES=a\nb", 'EMPTY=']"#,
    "network = '«allowlist|open»'",
    "network = '«open|host»'",
    "network = '«host|open»'",
    "network = '«backend|open»'",
    "allow_domain = ['«a|b».test', '*.Example.test:443', 'bücher.test', '192.0.2.1', '[2001:db8::1]:8080']",
    "allow-host-port = [«5432|5433»]",
    "add_host = ['db.test:192.0.2.«1|2»', 'six.test=2001:db8::1']",
    "publish = ['«80|81»', '8080:90', '0.0.0.0:8081:91', '[::1]:8082:92/tcp']",
    "mode = '«autoEdit|yolo»'",
    "mode = '«yolo|plan»'",
    "mode = '«plan|yolo»'",
];

const VARIABLE_GRANTS: &[&str] = &[
    "COFFERDAM_SANDBOX=«none|docker»",
    "QWEN_SANDBOX=«docker|podman»",
    "QWEN_SANDBOX=«false|true»",
    "GEMINI_SANDBOX=«true|podman»",
    "GEMINI_SANDBOX=«runsc|docker»",
    "COFFERDAM_SANDBOX_IMAGE=«a|b»",
    "QWEN_SANDBOX_IMAGE=«a|b»",
    "GEMINI_SANDBOX_IMAGE=«a|b»",
    r#"COFFERDAM_SANDBOX_PROXY_COMMAND='proxy "«a|b»"'"#,
    "QWEN_SANDBOX_PROXY_COMMAND=proxy «a|b»",
    "GEMINI_SANDBOX_PROXY_COMMAND=proxy «a|b»",
    "«SANDBOX_SET_UID_GID|QWEN_SANDBOX»=false",
    "SANDBOX_MOUNTS=/opt/a,/opt/b:/b,/opt/c:/c:«ro|rw»,/opt/d::rw",
    "SANDBOX_ENV=A=«1|2»,B=b c",
    "SANDBOX_PORTS=«80|81»,8080:90",
    "SANDBOX_FLAGS=--rm -m «2g|3g» --cpus 2 --pids-limit 5000 -e A=1 -e PASSED -u 1:2",
    "SANDBOX_FLAGS=-v /opt/a:/«a|b» -p 8080:80 --network bridge --add-host db.test:192.0.2.1",
    "SANDBOX_FLAGS=--runtime runsc --shm-size «1g|2g» --security-opt label=disable --dns 192.0.2.1 -l b=2 -l a",
];

const QWEN_GRANTS: &[&str] = &[
    r#"{"sandbox": «true|false»}"#,
    r#"{"tools": {"sandbox": «false|true»}}"#,
    r#"{"tools": {"sandbox": "«docker|podman»"}}"#,
    r#"{"tools": {"sandboxImage": "«a|b»"}}"#,
    r#"{"tools": {"sandboxAllowedPaths": ["/opt/«a|b»", ".", "/tmp"], "sandboxNetworkAccess": true}}"#,
    r#"{"tools": {"sandbox": {"enabled": «false|true»}}}"#,
    r#"{"tools": {"sandbox": {"enabled": true, "provider": "«podman|docker»", "image": "$IMAGE"}}}"#,
    r#"{"tools": {"sandbox": {"command": "«runsc|docker»"}}}"#,
    r#"{"tools": {"sandbox": {"dockerfile": "Build", "buildArgs": {"A": "«$HOME|b»"}}}}"#,
    r#"{"tools": {"sandbox": {"allowedPaths": ["~/«a|b»"], "networkAccess": true}}}"#,
    r#"{"tools": {"sandbox": {"containerOptions": {"memory": "2g", "cpus": 2, "timeout": «90000|5000»}}}}"#,
    r#"{"tools": {"sandbox": {"containerOptions": {"network": «true|"host"»}}}}"#,
    r#"{"tools": {"sandbox": {"containerOptions": {"network": «"host"|true»}}}}"#,
    r#"{"tools": {"executionSandbox": {"filesystem": "«workspace-write|read-only»", "network": "open"}}}"#,
    r#"{"tools": {"executionSandbox": {"backend": "«bwrap|linux»"}}}"#,
    r#"{"tools": {"sandboxImage": "«a|b»"}, "security": {"environmentVariableRedaction": {"blocked": ["A"]}}}"#,
];

const PI_GRANTS: &[&str] = &[
    r#"{«"enabled": false|"filesystem": {"allowRead": ["/opt"]}»}"#,
    r#"{"network": {"allowedDomains": ["«a|b».test", "*.example.test"], "deniedDomains": ["bad.test"]}}"#,
    r#"{"filesystem": {"allowRead": ["~/«a|b»"], "denyRead": ["secrets"], "denyWrite": ["*.md"]}}"#,
    r#"{"filesystem": {"allowWrite": [".", "/tmp", "~/«a|b»"], "allowGitConfig": true}}"#,
];

const RULE_GRANTS: &[&str] = &[
    "toolName = '«read_file|write_file»'",
    "toolName = ['read_file', 'mcp_git_*', '«mcp_*|*»']",
    "mcpName = '«git|files»'",
    "toolName = 'status'\nmcpName = '«git|files»'",
    r#"toolName = 'run_shell_command'
       commandPrefix = ' git "«log|push»" é '"#,
    "toolName = 'run_shell_command'\ncommandPrefix = ['ls', '«cat|rm»']",
    r#"toolName = 'run_shell_command'
       commandRegex = 'git\s+"«log|push»"$'"#,
    r#"toolName = 'write_file'
       argsPattern = '"file_path":"[^"]*\.«md|rs»"'"#,
    "toolName = '*'\nmodes = ['yolo', 'default', 'autoEdit'«, 'plan'|»]",
    "toolName = '*'\ninteractive = «true|false»",
    "toolName = '*'\ninteractive = «false|true»",
    "toolName = '*'\nsubagent = '«reader|writer»'",
    "toolName = '*'\ntoolAnnotations = { z = «true|false», a = 'text', n = 1.5, l = [1], t = { y = 1, x = 2 } }",
    "toolName = 'run_shell_command'\nallowRedirection = «true|false»",
    "toolName = 'run_shell_command'\nallow_redirection = «true|false»",
    // All at once, since their order is part of the approval.
    "toolName = 'status'\nmcpName = 'git'\nargsPattern = 'a'\ntoolAnnotations = { readOnlyHint = true }
     subagent = 'reader'\nmodes = ['plan']\ninteractive = true\nallowRedirection = «true|false»
     denyMessage = 'no'\ndeny_message = 'no'\nname = 'label'\ndescription = 'label'",
];

/// The approved text and the changed one.
fn versions(template: &str) -> [String; 2] {
    let (before, rest) = template.split_once('«').expect("a choice");
    let (choice, after) = rest.split_once('»').expect("the end of the choice");
    let (approved, changed) = choice.split_once('|').expect("two versions");
    [approved, changed].map(|text| format!("{before}{text}{after}"))
}

fn config(t: &Fixture) -> Value {
    t.cofferdam(["config"]).without_env("COFFERDAM_SANDBOX").json(0)
}

/// Returns what both builds make of the files, of which they must skip nothing.
#[track_caller]
fn expect_same_config(t: &Fixture, what: &str) -> Value {
    let (mut old, new) = (t.released(|| config(t)), config(t));
    // The changelog has this: a choice of provider in another tool's file opens the network no more.
    let is_by_provider = old["network"]["origin"] == old["provider"]["origin"] && !what.contains("network");
    if is_by_provider && what.contains("settings.json") {
        old["network"] = json!({ "origin": "default", "value": "none" });
    }
    assert_eq!([&old["skipped"], &new["skipped"]], [&json!([]); 2], "{what}");
    Likeness::Whole.check(what, &old, &new);
    new
}

fn approve_with_release(t: &Fixture) {
    t.released(|| t.cofferdam(["trust", "--yes"]).ok());
}

#[track_caller]
fn expect_approval_to_hold(t: &Fixture, file: &str, template: &str) {
    let [approved, changed] = versions(template);
    let what = format!("{file} with {approved}");
    let path = t.write(file, approved);
    approve_with_release(t);
    assert_eq!(expect_same_config(t, &what)["trust"], "trusted", "{what}");
    t.write(file, changed);
    assert_eq!(config(t)["trust"], "changed", "{what}");
    fs::remove_file(path).unwrap();
}

fn what_init_wrote_means_the_same(t: &Fixture) {
    t.released(|| t.cofferdam(["init"]).ok());
    assert_eq!(expect_same_config(t, "init")["files"], json!([t.path(CONFIG)]));

    fs::remove_file(t.path(CONFIG)).unwrap();
    t.released(|| t.cofferdam(["init", "--guardrails"]).ok());
    assert_eq!(expect_same_config(t, "init --guardrails")["protect"]["value"][0], json!(t.path("AGENTS.md")));
    let expect_verdict = |call: &[&str], decision: &str| {
        let check = || t.cofferdam(["policy", "check", "--json", "--mode", "yolo"]).args(call).exits(0);
        let old = t.released(|| check().json());
        let new = check();
        assert!(new.json()["decision"] == decision && new.stderr.is_empty(), "{new}");
        Likeness::Whole.check(&call.join(" "), &old, &new.json());
    };
    let denied = [
        "git push origin main",
        "git push",
        "git switch main && git merge topic",
        "gh pr merge",
        "git push --force origin topic",
        "echo x >> NEWS_FEED.md",
        "./deploy.sh --production",
        "rm .claude/settings.json",
        "cp x .claude/settings.json",
        "cofferdam trust --yes",
    ];
    denied.into_iter().for_each(|line| expect_verdict(&["-c", line], "deny"));
    for file in ["AGENTS.md", "NEWS_FEED.md", CONFIG] {
        expect_verdict(&["--tool", "write_file", "--args", &json!({ "file_path": file }).to_string()], "deny");
    }
    expect_verdict(&["-c", "git push origin topic"], "allow");
}

fn every_key_means_the_same(t: &Fixture) {
    t.write("Build", "FROM scratch\n");
    t.write("more.toml", "[[rule]]\ntoolName = 'glob'\ndecision = 'allow'\npriority = 1");
    // A Dockerfile and rules in the project need approval even where the user's file names them.
    for file in [CONFIG, USERS_CONFIG] {
        let path = t.write(file, EVERY_KEY);
        approve_with_release(t);
        let config = expect_same_config(t, file);
        assert_eq!([&config["trust"], &config["mode"]["value"]], ["trusted", "autoEdit"]);
        fs::remove_file(path).unwrap();
    }
}

fn approvals_of_settings_hold(t: &Fixture) {
    t.write(USERS_CONFIG, STRICT_USER);
    t.write("Build", "FROM scratch\n");
    t.write("Other", "FROM scratch\n");
    let dialects = [
        (&[CONFIG][..], OUR_GRANTS),
        (&[".env", ".qwen/.env", ".gemini/.env"], VARIABLE_GRANTS),
        (&[".qwen/settings.json", ".gemini/settings.json"], QWEN_GRANTS),
        (&[".pi/sandbox.json"], PI_GRANTS),
    ];
    for (files, grants) in dialects {
        // Files of one dialect have one reader, so they take turns.
        files.iter().cycle().zip(grants).for_each(|(file, grant)| expect_approval_to_hold(t, file, grant));
    }
    for folder in [".cofferdam", ".qwen", ".gemini"] {
        expect_approval_to_hold(t, &format!("{folder}/sandbox.Dockerfile"), "FROM «scratch|other»\n");
        expect_approval_to_hold(t, &format!("{folder}/sandbox.bashrc"), "export A=«1|2»\n");
        if cfg!(target_os = "macos") {
            expect_approval_to_hold(t, &format!("{folder}/sandbox-macos-own.sb"), "(version 1) («deny|allow» default)");
        }
    }

    // These are grants only to a user who has chosen otherwise.
    t.write(USERS_CONFIG, "provider = 'docker'\nmode = 'plan'");
    expect_approval_to_hold(t, CONFIG, "provider = '«os|auto»'");
    expect_approval_to_hold(t, CONFIG, "mode = '«default|yolo»'");
    expect_approval_to_hold(
        t,
        ".qwen/settings.json",
        r#"{"tools": {"executionSandbox": {"backend": "«auto|bwrap»"}}}"#,
    );
}

fn approvals_of_rules_hold(t: &Fixture) {
    for fields in RULE_GRANTS {
        expect_approval_to_hold(t, RULES, &format!("[[rule]]\ndecision = 'allow'\npriority = 7\n{fields}"));
    }
    let rules = "[[rule]]\ntoolName = 'glob'\ndecision = 'allow'\npriority = «999|0»
                 [[rule]]\ntoolName = 'replace'\ndecision = 'deny'\npriority = 1";
    for file in [RULES, ".qwen/policies/rules.toml", ".gemini/policies/rules.toml"] {
        expect_approval_to_hold(t, file, rules);
    }

    let deciding_rule = || t.cofferdam(["policy", "check", "--tool", "glob"]).json(0)["rule"].take();
    let file = t.write(RULES, &versions(rules)[0]);
    approve_with_release(t);
    assert_eq!(deciding_rule(), format!("{}:1", file.display()));
    t.cofferdam(["trust", "--revoke"]).ok();
    assert_eq!(deciding_rule(), Value::Null);
}
