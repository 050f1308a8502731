//! `doctor` reports what it saw, and leaves nothing behind.

use serde_json::Value;

use crate::support::{Call, Fixture};

cases![
    tries_the_hook_from_a_subfolder[OneTarget],
    proves_the_default_boundary[Everywhere],
    follows_the_options[Provider("linux")],
    fails_without_a_sandbox[Provider("linux")],
    names_a_dead_engine_from_the_home_folder[Provider("linux")],
    works_with_busybox_alone[Images],
    says_what_it_cannot_check[Images],
];

/// Engines other than the target's are pointed at a socket that does not exist.
fn doctor(t: &Fixture) -> Call {
    let dead = format!("unix://{}", t.root.join("engine.sock").display());
    let others = [("docker", "DOCKER_HOST"), ("podman", "CONTAINER_HOST")].into_iter();
    let others = others.filter(|(engine, _)| *engine != t.target.provider);
    others.fold(t.sandboxed("doctor"), |call, (_, variable)| call.env(variable, &dead))
}

fn report(call: Call, code: i32) -> Value {
    call.args(["--json"]).exits(code).json()
}

#[track_caller]
fn assert_proofs(report: &Value, expected: &str) {
    let found: Vec<_> = report["proofs"].as_array().unwrap().iter().map(|p| p["status"].as_str().unwrap()).collect();
    assert_eq!(found.join(" "), expected, "{report:#}");
}

const DEFAULT: &str =
    "blocked blocked blocked blocked allowed blocked blocked blocked blocked blocked blocked blocked blocked";

/// With a copy, no file is saved under a command.
fn by_default(t: &Fixture) -> &'static str {
    if t.target.has_a_copy() { DEFAULT.trim_end_matches(char::is_alphabetic).trim_end() } else { DEFAULT }
}

fn tries_the_hook_from_a_subfolder(t: &Fixture) {
    let last = |code| report(doctor(t), code)["proofs"].as_array().unwrap().last().unwrap().clone();
    for agent in ["gemini", "claude"] {
        t.cofferdam(["init", agent]).ok();
        let proof = last(0);
        assert!(proof["status"] == "blocked" && proof["name"].as_str().unwrap().contains("subfolder"), "{proof}");
    }
    t.host("rm -r .gemini .claude/settings.local.json").ok();
    assert_eq!(last(1)["status"], "failed");
}

fn proves_the_default_boundary(t: &Fixture) {
    let found = report(doctor(t), 0);
    assert_eq!(found["selected"]["name"], t.target.provider);
    let on_seatbelt =
        "blocked blocked blocked allowed allowed blocked blocked blocked blocked blocked blocked blocked blocked";
    assert_proofs(&found, if t.target.provider == "seatbelt" { on_seatbelt } else { by_default(t) });
    let has_limit = t.run("true").opt("--memory", "512m").output().code == 0;
    assert_eq!(found["limits"][0]["status"], if has_limit { "ok" } else { "unavailable" });
    assert!(t.list(&t.project).is_empty() && t.session_folders().is_empty());
    assert!(crate::own_files::quarantined(t).is_empty());
    assert!(!t.list(&t.home).iter().any(|name| name.contains("doctor")));
}

fn follows_the_options(t: &Fixture) {
    let call = doctor(t).opt("--network", "host").opt("--allow-read", &t.home).args(["--read-only"]);
    assert_proofs(
        &report(call, 0),
        "allowed blocked blocked allowed blocked blocked blocked blocked blocked blocked blocked blocked blocked",
    );
}

fn fails_without_a_sandbox(t: &Fixture) {
    assert_proofs(&report(doctor(t).opt("--provider", "none"), 1), &["failed"; 13].join(" "));
}

fn names_a_dead_engine_from_the_home_folder(t: &Fixture) {
    let text = doctor(t).dir(&t.home).ok();
    assert!(["engine.sock", "remedy: ", "passed every check"].iter().all(|part| text.contains(part)), "{text}");
    let found = report(doctor(t).opt("--provider", "docker"), 1);
    assert!(found["selected"]["detail"].as_str().unwrap().contains("engine.sock"), "{found:#}");
    assert!(found["selected"]["remedy"].is_string() && found["ok"] == false);
}

fn works_with_busybox_alone(t: &Fixture) {
    assert_proofs(&report(doctor(t).image("cofferdam-test-busybox"), 0), by_default(t));
}

fn says_what_it_cannot_check(t: &Fixture) {
    assert_proofs(
        &report(doctor(t).image("cofferdam-test-noshell"), 0),
        &vec!["unchecked"; by_default(t).split(' ').count()].join(" "),
    );
}
