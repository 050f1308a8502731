//! Explanations of access: `why`, and the hint after a failed command.

use serde_json::Value;

use crate::support::Fixture;

cases![
    why_names_access_rule_and_origin,
    remedy_lifts_the_restriction,
    hint_follows_only_a_failure_that_names_a_covered_path,
    hints_explain_what_no_rule_names[Namespaces],
];

#[track_caller]
fn why(t: &Fixture, args: &[&str]) -> Value {
    t.sandboxed("why").args(args).json(0)
}

fn why_names_access_rule_and_origin(t: &Fixture) {
    for file in ["main.c", ".env", ".mcp.json", "notes", "../.ssh/id_ed25519"] {
        t.write(file, "content");
    }
    t.write(".qwenignore", "notes\n");
    let expected: [(&[&str], &str); 9] = [
        (&["main.c"], "read_write"),
        (&["not/there/yet"], "read_write"),
        (&[".env"], "forbidden"),
        (&[".mcp.json"], "read_only"),
        (&["/usr/bin/env"], "read_only"),
        (&["~/.ssh/id_ed25519"], "forbidden"),
        (&["--read-only", "main.c"], "read_only"),
        (&["--forbid", "*.c", "main.c"], "forbidden"),
        (&["--allow-write", ".env", ".env"], "read_write"),
    ];
    for (args, access) in expected {
        let answer = why(t, args);
        assert_eq!(answer["access"], access, "{args:?}: {answer}");
        assert_eq!(answer["remedy"].is_null(), access == "read_write", "{args:?}: {answer}");
        assert!(answer["rule"].as_str().is_some_and(|rule| !rule.is_empty()), "{args:?}: {answer}");
    }
    if t.target.os == "linux" {
        assert_eq!(why(t, &["/tmp/file"])["access"], "private");
    }

    let ignored = why(t, &["notes"]);
    assert_eq!(ignored["target"], t.path("notes").to_str().unwrap());
    assert!(ignored["origin"].to_string().contains(".qwenignore"), "{ignored}");

    let text = t.sandboxed("why").args([".env"]).ok();
    assert!(text.contains("forbidden") && text.contains("--allow-read .env"), "{text}");
    assert_eq!(t.session_folders(), [""; 0]);
}

fn remedy_lifts_the_restriction(t: &Fixture) {
    t.write("my app/.env", "secret");
    let answer = why(t, &["my app/.env"]);
    let remedy = answer["remedy"].as_str().unwrap();
    let option = &remedy[remedy.find("--allow-read").expect("the smallest option")..];
    let words = shell_words::split(option).unwrap();

    let output = t.run("cat 'my app/.env' && echo x > 'my app/.env'").args(&words[..2]).protected();
    assert_eq!(output.stdout, "secret");
}

fn hint_follows_only_a_failure_that_names_a_covered_path(t: &Fixture) {
    t.write(".env", "secret");
    let output = t.exec("cat .env; cat .env").forbidden();
    assert!(matches!(output.hints()[..], [hint] if hint.contains("--allow-read .env")), "{output}");
    let result = t.exec("cat .env").json(1);
    assert_eq!(result["denials"][0]["kind"], "path", "{result}");

    for script in ["cat missing", "cat .env.example"] {
        let output = t.exec(script).output();
        assert!(output.code <= 1 && output.hints().is_empty(), "{output}");
    }
    assert_eq!(t.exec("cat missing").json(1)["denials"], serde_json::json!([]));
}

fn hints_explain_what_no_rule_names(t: &Fixture) {
    // Only Seatbelt has no relay to report the refusal, and so guesses. The stand-in for curl looks nothing up.
    let unresolved = "echo 'curl: (6) Could not resolve host: web.test' >&2; exit 6";
    let asked = if t.target.os == "linux" { "getent hosts web.test; exit 6" } else { unresolved };
    let denial = &t.exec(asked).json(6)["denials"][0];
    assert_eq!([&denial["kind"], &denial["target"]], ["network", "web.test"]);
    assert_eq!(t.run(unresolved).opt("--allow-domain", "web.test").exits(6).hints(), [""; 0]);

    let beside = format!("mkdir {}/beside", t.root.display());
    t.exec(&beside).protected().says(&format!("--allow-write {}", t.root.display()));
    t.run(&beside).opt("--allow-write", &t.root).ok();

    t.write("app/.env", "secret");
    t.run("mv app elsewhere").protected().says("app/.env").says("outside the sandbox");
    t.sandboxed("why").args(["https://web.test/x"]).refused("not a host");
}
