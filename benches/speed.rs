//! Cofferdam beside its peers, for whichever engines this machine has.
//!
//! All calls take turns in one run, so that a busy machine slows both sides of a ratio alike.

#[allow(dead_code, unused_imports, reason = "shared with the conformance suite, which uses the rest")]
#[path = "../tests/support/mod.rs"]
mod support;

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use support::{Call, Fixture, Need, Scratch, TARGETS, WebServer};

const WARM_UP_ROUNDS: usize = 3;
const ROUNDS: usize = 41;
const DOWNLOAD_BYTES: u64 = 128 << 20;

struct Measure {
    name: &'static str,
    needs: &'static [Need],
    /// Sets up, and returns the two calls to time: ours, then the peer's.
    prepare: fn(&Fixture, &WebServer) -> [Call; 2],
    /// What the peer runs, after the provider's name.
    peer: &'static str,
}

const MEASURES: &[Measure] = &[
    Measure { name: "warm exec -- true", needs: &[Need::Engine], prepare: warm_exec, peer: "exec" },
    Measure { name: "download 128 MiB", needs: &[], prepare: download, peer: "output" },
];

/// The engine's `exec` enters the session's own container, so only the way in differs.
fn warm_exec(t: &Fixture, _: &WebServer) -> [Call; 2] {
    let container = t.containers(&t.start().id).remove(0);
    [t.exec_argv(["true"]), t.engine(["exec", &container, "true"])]
}

/// The same bytes cross the same channel once: inwards through the allowlist, outwards as output.
fn download(t: &Fixture, server: &WebServer) -> [Call; 2] {
    t.sandboxed("start").loopback_names(&["allowed.test"]).opt("--allow-domain", "allowed.test").ok();
    [
        t.exec(format!("curl -fsS -o /dev/null {}/zeros/{DOWNLOAD_BYTES}", server.url("allowed.test"))),
        t.exec(format!("dd if=/dev/zero bs=65536 count={} 2>/dev/null", DOWNLOAD_BYTES >> 16)),
    ]
}

/// The most memory that the session's holder has had resident. Only Linux keeps that figure.
fn holder_peak_mib(t: &Fixture) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", t.session("default").pid)).ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"))?;
    Some(kib.trim().parse::<f64>().ok()? / 1024.0)
}

struct Series {
    command: Command,
    times: Vec<Duration>,
}

impl Series {
    fn new(call: Call) -> Self {
        let mut command = call.command();
        command.stdin(Stdio::null()).stdout(Stdio::null());
        Self { command, times: Vec::new() }
    }

    fn sample(&mut self) {
        let start = Instant::now();
        let status = self.command.status().expect("start a call");
        self.times.push(start.elapsed());
        assert!(status.success(), "{:?}: {status}", self.command);
    }

    fn median_ms(&self) -> f64 {
        let mut times = self.times[WARM_UP_ROUNDS..].to_vec();
        times.sort();
        times[times.len() / 2].as_secs_f64() * 1000.0
    }
}

struct Row {
    measure: &'static Measure,
    series: [Series; 2],
    /// Stops the session when the row is dropped.
    fixture: Fixture,
}

fn main() {
    // `cargo test --all-targets` runs this too, unoptimised and without the flag.
    if !std::env::args().any(|arg| arg == "--bench") {
        return;
    }
    let scratch = Arc::new(Scratch::new());
    let is_root = rustix::process::geteuid().is_root();
    // Switching user would add its own time to every call.
    let account = if is_root { Need::Root } else { Need::Unprivileged };

    let server = WebServer::start("");
    let mut rows = Vec::new();
    for target in TARGETS.iter().filter(|t| t.os == std::env::consts::OS && t.suits(account)) {
        for measure in MEASURES.iter().filter(|m| m.needs.iter().all(|&need| target.suits(need))) {
            match target.find(&scratch) {
                Ok(site) => {
                    let fixture = Fixture::new(&site);
                    let series = (measure.prepare)(&fixture, &server).map(Series::new);
                    rows.push(Row { measure, series, fixture });
                }
                Err(cause) => eprintln!("left out: {}: {cause}", target.name),
            }
        }
    }

    for _ in 0..WARM_UP_ROUNDS + ROUNDS {
        rows.iter_mut().flat_map(|row| &mut row.series).for_each(Series::sample);
    }

    println!("Medians of {ROUNDS} interleaved rounds\n");
    println!(
        "{:<20} {:<16} {:>12}   {:<14} {:>12} {:>12} {:>14}",
        "measure", "target", "cofferdam", "peer", "its time", "peer / ours", "holder's peak"
    );
    for Row { measure, series, fixture } in &rows {
        let [ours, theirs] = series.each_ref().map(Series::median_ms);
        let peak = holder_peak_mib(fixture).map_or("unknown".into(), |mib| format!("{mib:.1} MiB"));
        let peer = format!("{} {}", fixture.target.provider, measure.peer);
        println!(
            "{:<20} {:<16} {ours:>9.2} ms   {peer:<14} {theirs:>9.2} ms {:>12.2} {peak:>14}",
            measure.name,
            fixture.target.name,
            theirs / ours
        );
    }
}
