//! Cofferdam on the cluster of `scripts/test-cluster`, beside `kubectl exec` into the same pod.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::support::cluster::{KUBECTL, kubectl, objects};
use super::support::{Call, Fixture, eventually};
use super::{Measure, Setting, Side, checkout, memory, peer, side};

const SESSIONS: usize = 100;

#[rustfmt::skip]
pub(super) const MEASURES: &[Measure] = &[
    Measure { name: "warm exec, 100 files",     peer: "kubectl exec", needs: &[], rounds: 61, prepare: |s| warm_exec(s, 100) },
    Measure { name: "warm exec, 20,000 files",  peer: "kubectl exec", needs: &[], rounds: 61, prepare: |s| warm_exec(s, 20_000) },
    Measure { name: "first copy, 20,000 files", peer: "tar through kubectl exec", needs: &[], rounds: 5, prepare: first_copy },
];

fn start_pod(t: &Fixture) -> String {
    objects("pods", &t.start().id)[0]["metadata"]["name"].as_str().expect("a pod's name").to_owned()
}

fn warm_exec(Setting { t, .. }: &Setting, files: usize) -> Option<[Side; 2]> {
    checkout(t, files);
    Some([side(t.exec_argv(["true"])), peer(t, &[&KUBECTL[..], &["exec", &start_pod(t), "--", "true"]].concat())?])
}

/// Into a pod that runs already, since its start takes longer than either, and varies more.
fn first_copy(Setting { t, empty, .. }: &Setting) -> Option<[Side; 2]> {
    checkout(empty, 20_000);
    let (files, exec) = (empty.project.display(), format!("{} exec -i {} --", KUBECTL.join(" "), start_pod(t)));
    empty.host("rm -rf .git").ok();
    let untracked = |line| side(t.exec(line).args(["--no-track"]));
    let [mut arrive, mut leave] =
        [format!("mv {files} files"), format!("mv files {files}")].map(|line| side(t.host(line)));
    let [mut copy, mut clear] = [untracked("test -d files"), untracked("rm -rf /tmp/files; mkdir /tmp/files")];
    let ours = move || {
        arrive();
        let took = copy();
        leave();
        clear();
        took
    };
    Some([Box::new(ours), side(t.host(format!("tar -C {files} -c . | {exec} tar -C /tmp/files -x")))])
}

/// What the API server has answered so far, by verb and resource, and the objects that it has written.
fn requests() -> BTreeMap<String, f64> {
    let mut counts = BTreeMap::new();
    for line in
        kubectl(&["get", "--raw", "/metrics"]).lines().filter(|line| line.starts_with("apiserver_request_total"))
    {
        let label =
            |name| line.split_once(&format!(",{name}=\"")).and_then(|it| it.1.split('"').next()).unwrap_or_default();
        let count: f64 = line.rsplit(' ').next().and_then(|it| it.parse().ok()).expect("a count");
        *counts.entry(format!("{} {}/{}", label("verb"), label("resource"), label("subresource"))).or_default() +=
            count;
    }
    counts
}

fn print_requests_since(before: &BTreeMap<String, f64>, title: &str) {
    let each =
        requests().into_iter().map(|(name, now)| ((now - before.get(&name).unwrap_or(&0.0)) / SESSIONS as f64, name));
    let lines: Vec<_> = each.filter(|it| it.0 >= 0.3).map(|(count, name)| format!("{count:.1} {name}")).collect();
    println!("Requests for each session, {title}: [{}]", lines.join(", "));
}

fn api_servers_memory() -> f64 {
    let metrics = kubectl(&["get", "--raw", "/metrics"]);
    let bytes =
        metrics.lines().find_map(|line| line.strip_prefix("process_resident_memory_bytes ")?.parse::<f64>().ok());
    bytes.expect("the API server's memory") / f64::from(1 << 20)
}

/// A large file, and many sessions.
pub(super) fn strain(t: &Fixture) {
    t.host("truncate -s 2G large").ok();
    let holder = t.start().pid;
    let guest = t.exec("mv large back && echo >>back && grep VmHWM /proc/1/status").ok();
    let peak = memory(&[holder], "VmHWM:");
    println!("\nA 2 GiB file, out and back: the holder's peak is {peak:.0} MiB, and the guest's {}", guest.trim());
    t.stop();
    t.host("rm back").ok();

    let projects: Vec<_> = (0..SESSIONS).map(|_| t.neighbour()).collect();
    let at_once = |work: &dyn Fn(&Fixture) -> Call| {
        let (began, calls) = (Instant::now(), projects.iter().map(|t| work(t).command().spawn()).collect::<Vec<_>>());
        calls.into_iter().for_each(|call| assert!(call.and_then(|mut call| call.wait()).expect("a call").success()));
        began.elapsed().as_secs_f64()
    };
    let (before, memory_before) = (requests(), api_servers_memory());
    let started = at_once(&|t| t.sandboxed("start"));
    let (idle, grown) = (requests(), api_servers_memory() - memory_before);
    let ran = at_once(&|t| t.exec("echo work >file"));
    assert!(projects.iter().all(|t| t.read("file") == "work\n"));
    let nodes = kubectl(&["get", "pods", "-o", "jsonpath={.items[*].spec.nodeName}"]);
    std::thread::sleep(Duration::from_secs(30));
    print_requests_since(&idle, "for a command and 30 idle seconds");
    let stopped = at_once(&|t| t.cofferdam(["stop"]));
    let began = Instant::now();
    while !kubectl(&["get", "jobs,pods", "-o", "name"]).is_empty() && began.elapsed() < Duration::from_secs(240) {
        std::thread::sleep(Duration::from_secs(2));
    }
    eventually("no pod is left", || kubectl(&["get", "jobs,pods", "-o", "name"]).is_empty());
    print_requests_since(&before, "from start to end, with the cluster's own");
    println!(
        "{SESSIONS} sessions, {} on the first node: started in {started:.0} s, each ran a command in {ran:.1} s, stopped in \
         {stopped:.1} s. The API server grew by {grown:.0} MiB",
        nodes.matches("node1").count()
    );
}
