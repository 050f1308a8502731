//! What a command has used of the machine, in its result, in the log and in `ps`.

use serde_json::Value;

use crate::support::Fixture;

cases![
    usage_is_in_the_result_the_log_and_ps[Everywhere, Namespaces, Tool("python3")],
    memory_kill_inside_a_pipeline_is_reported[Provider("linux"), Root, Tool("python3")],
];

fn is_large(usage: &Value) -> bool {
    let at_least = |name: &str, least: f64| usage[name].as_f64().unwrap() >= least;
    at_least("cpu_seconds", 0.19) && at_least("peak_memory_bytes", 60e6) && at_least("written_bytes", 8e6)
}

fn usage_is_in_the_result_the_log_and_ps(t: &Fixture) {
    let work = "import time\nheld = b'x' * 60_000_000\nopen('file', 'wb').write(held[:8_000_000])\nwhile time.process_time() < 0.2: pass";
    let large = t.exec_argv(["python3", "-c", work]).json(0)["usage"].clone();
    assert!(is_large(&large), "{large}");
    let small = t.exec("true").json(0)["usage"].clone();
    assert!(
        small["peak_memory_bytes"].as_u64().unwrap() < 30_000_000
            && small["written_bytes"].as_u64().unwrap() < 1_000_000,
        "{small}"
    );
    let log = t.cofferdam(["log", "--json"]).ok();
    assert_eq!(serde_json::from_str::<Value>(log.lines().next().unwrap()).unwrap()["usage"], large);
    let sessions = t.cofferdam(["ps"]).json(0);
    assert!(is_large(&sessions[0]["usage"]), "{sessions}");
}

fn memory_kill_inside_a_pipeline_is_reported(t: &Fixture) {
    let run = |megabytes: u32| {
        t.run(format!("python3 -c \"b'x' * ({megabytes} << 20)\" | cat")).opt("--memory", "64m").exits(0)
    };
    run(500).says("out of memory");
    assert!(!run(1).stderr.contains("out of memory"));
}
