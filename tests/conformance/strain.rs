//! Many commands, many sessions, kills and a full disk. Each ends in success or a clear error, with
//! the project intact and nothing left over. `scripts/strain` runs these at full size.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::process::Signal;

use crate::faults::expect_no_trace;
use crate::support::process::guest_of;
use crate::support::{Call, Fixture, Output, eventually, is_full_strain, process};

cases![
    many_commands_cause_no_growth[Namespaces],
    many_commands_run_at_once,
    many_sessions_live_at_once,
    as_many_paths_are_denied_as_the_manual_says,
    kills_at_random_moments_leave_nothing[Namespaces],
    docker_restarts_under_a_session[Provider("docker"), Root, Tool("dockerd")],
    podmans_service_restarts_under_a_session[Provider("podman")],
    a_full_disk_gives_a_clear_error[NativeLinux, Root],
    a_full_disk_gives_a_clear_error_on_an_engine[Engine, Root, FullStrain],
];

const KEPT: &str = "the user's work\n";

pub fn size(small: usize, full: usize) -> usize {
    if is_full_strain() { full } else { small }
}

/// Stops every session, and expects only the file `kept` in the project and nothing of ours anywhere.
#[track_caller]
fn expect_clean_end(t: &Fixture, ids: &[String]) {
    t.cofferdam(["stop", "--all"]).ok();
    // An engine may still be carrying out what a killed holder asked of it.
    eventually("all is pruned", || t.cofferdam(["prune"]).output().code == 0 && t.session_folders().is_empty());
    assert_eq!(t.read("kept"), KEPT);
    fs::remove_file(t.path("kept")).unwrap();
    expect_no_trace(t, &[], ids);
    assert_eq!(t.list(t.state().join("sockets")), [""; 0]);
}

#[track_caller]
fn expect_clear_error(output: Output) {
    assert!(output.code == 125 && output.stderr.starts_with("cofferdam: "), "{output}");
    assert!(!output.stderr.contains("panicked"), "{output}");
}

/// Only root can count the guest's.
pub fn descriptors(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).map_or(0, Iterator::count)
}

pub fn own_memory_kib(pid: u32) -> u64 {
    process::status(pid, "RssAnon:").expect("a live process")[0].into()
}

fn many_commands_cause_no_growth(t: &Fixture) {
    t.write("kept", KEPT);
    let (session, anchor) = (t.start(), t.job());
    t.exec(format!("{anchor} >/dev/null 2>&1 &")).ok();
    let ours = [session.pid, guest_of(anchor.wait_for_start().pid).expect("a guest")];
    let run = |count: usize| {
        for number in 0..count {
            let (call, code, stdout) = match number % 5 {
                0 => (t.exec_argv(["cat", "kept"]), 0, KEPT.to_owned()),
                1 => (t.exec("cat; exit 3").stdin(number.to_string()), 3, number.to_string()),
                2 => (t.exec("(true &); cat /nowhere"), 1, String::new()),
                3 => (t.exec(format!("echo {number}")).opt("--shell", "main"), 0, format!("{number}\n")),
                _ => (t.exec_argv(["no-such-program"]), 127, String::new()),
            };
            assert_eq!(call.exits(code).stdout, stdout);
        }
    };
    // Zombies are among the descendants.
    let counts = || (ours.map(descriptors), process::descendants(ours[1]).len());
    run(size(5, 1500));
    let (before, memory) = (counts(), ours.map(own_memory_kib));
    run(size(25, 10_000));

    eventually("no descriptor or process is added", || {
        let now = counts();
        now.0[0] <= before.0[0] && now.0[1] <= before.0[1] && now.1 <= before.1
    });
    let after = ours.map(own_memory_kib);
    if is_full_strain() {
        println!("{}: holder and guest went from {memory:?} to {after:?} KiB, at {:?}", t.target.name, counts());
    }
    // Above the allocator's drift, which is larger at first. At full size it is under 100 bytes a command.
    let margin = size(3000, 900) as u64;
    assert!(after.iter().zip(memory).all(|(&now, then)| now < then + margin), "{memory:?} KiB became {after:?}");
    expect_clean_end(t, &[session.id]);
}

/// Has every call running before any ends, and expects each to get its own input and output.
fn all_at_once(calls: impl Iterator<Item = Call>) {
    let mut running: Vec<_> = calls.map(Call::spawn).collect();
    running.iter_mut().for_each(|call| call.expect("up\n"));
    running.iter_mut().enumerate().for_each(|(number, call)| call.send(&format!("{number}\n")));
    for (number, call) in running.into_iter().enumerate() {
        assert_eq!(call.finish().exited(0).stdout, format!("up\n{number} {KEPT}"));
    }
}

const ECHO: &str = r#"echo up; read number; echo "$number $(cat kept)""#;

fn many_commands_run_at_once(t: &Fixture) {
    t.write("kept", KEPT);
    all_at_once((0..size(20, 200)).map(|_| t.exec(ECHO)));
    assert_eq!(t.sessions().len(), 1);
    expect_clean_end(t, &t.session_folders());
}

fn many_sessions_live_at_once(t: &Fixture) {
    t.write("kept", KEPT);
    all_at_once((0..size(3, 50)).map(|number| t.exec(ECHO).opt("--session", number.to_string())));
    assert_eq!(t.sessions().len(), size(3, 50));
    expect_clean_end(t, &t.session_folders());
}

fn as_many_paths_are_denied_as_the_manual_says(t: &Fixture) {
    let add = |number: usize| drop(t.write(format!("packages/p{number}/.env"), "KEY=1\n"));
    (0..size(450, 5000)).for_each(add);
    // A folder that could be renamed would take its file out of the next sandbox's search.
    let rename = if t.target.has_a_copy() { "" } else { "mv packages/p1 packages/p2/deeper;" };
    let read = t.run(format!("cat packages/*/.env; {rename} true"));
    assert_eq!(read.clone().opt("--allow-read", "packages/p0/.env").ok(), "KEY=1\n");
    assert!(t.exists("packages/p1/.env"));
    if is_full_strain() {
        add(5000);
        read.exits(125).says("more than 5000");
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    Client,
    Holder,
    Guest,
    Container,
}

/// Kills the victim if it exists yet.
fn kill(t: &Fixture, victim: Victim, client: u32, holder: Option<u32>) {
    let holder = holder.or_else(|| process::descendants(client).first().copied());
    let containers = || t.session_folders().into_iter().flat_map(|id| t.containers(&id));
    let pid = match victim {
        Victim::Client => Some(client),
        Victim::Holder => holder,
        Victim::Guest if t.target.is_engine() => containers().find_map(|name| {
            let pid = t.engine(["inspect", "--format", "{{.State.Pid}}", &name]).output().stdout;
            pid.trim().parse().ok().filter(|&pid| pid > 1)
        }),
        Victim::Guest => holder.into_iter().flat_map(process::descendants).find_map(guest_of),
        Victim::Container => return containers().for_each(|name| drop(t.engine(["kill", &name]).output())),
    };
    pid.into_iter().for_each(|pid| process::signal(pid, Signal::KILL));
}

fn kills_at_random_moments_leave_nothing(t: &Fixture) {
    t.write("kept", KEPT);
    let mut random = TestRng::from_seed(RngAlgorithm::XorShift, &[7; 16]);
    let victims = [Victim::Client, Victim::Holder, Victim::Guest, Victim::Container];
    let victims = &victims[..3 + usize::from(t.target.is_engine())];
    let (mut ids, mut hits) = (Vec::new(), 0);
    for victim in victims.iter().cycle().take(size(victims.len(), 200)).copied() {
        let is_cold = random.random_bool(0.5);
        let holder = if is_cold {
            t.stop();
            None
        } else {
            Some(t.start().pid)
        };
        // About as long as the call takes, so that every phase is hit.
        let span_ms = if is_cold && t.target.is_engine() { 700 } else { 60 };
        let client = t.exec("sleep 0.03; cat kept").spawn();
        std::thread::sleep(Duration::from_micros(random.random_range(0..span_ms * 1000)));
        ids.extend(t.session_folders());
        kill(t, victim, client.pid(), holder);

        let output = client.finish();
        hits += usize::from(output.code != 0);
        match output.code {
            0 => assert_eq!(output.stdout, KEPT),
            // The guest's end kills the command, which may be the last thing that it reports.
            137 if victim != Victim::Holder => {}
            _ => expect_clear_error(output),
        }
        // A kill may land as late as the next command. After that one, all must work.
        let next = t.exec("cat kept").output();
        if next.code != 0 {
            expect_clear_error(next);
            assert_eq!(t.exec("cat kept").ok(), KEPT);
        }
    }
    if is_full_strain() {
        println!("{}: {hits} of the kills ended their command", t.target.name);
    }
    ids.sort();
    ids.dedup();
    expect_clean_end(t, &ids);
}

/// A server of the case's own, which ends when this is dropped.
struct Service(Child);

impl Service {
    fn start(server: &Call, ping: &Call) -> Self {
        let mut command = server.command();
        let service = Self(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        eventually("the engine answers", || ping.clone().output().code == 0);
        service
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        process::signal(self.0.id(), Signal::TERM);
        let _ = self.0.wait();
    }
}

fn restart_under_a_session(t: &Fixture, variable: &str, address: &str, server: &Call, flag: &str) {
    t.write("kept", KEPT);
    let at = |call: Call| call.env(variable, address);
    let listing = t.engine([flag, address, "ps", "--all", "--quiet", "--filter"]);
    let ping = listing.clone().args(["label=none"]);
    let (service, job) = (Service::start(server, &ping), t.job());
    let mut client = at(t.exec(format!("{job} & read reply; echo $reply"))).spawn();
    job.wait_for_start();
    let id = t.session("default").id;

    drop(service);
    if t.target.provider == "podman" {
        // Its containers do not depend on its service.
        client.send("still here\n");
        assert_eq!(client.finish().exited(0).stdout, "still here\n");
    } else {
        expect_clear_error(client.finish().says("lost"));
    }
    expect_clear_error(at(t.exec("true")).args(["--read-only"]).output());

    let _service = Service::start(server, &ping);
    assert_eq!([t.exec("cat kept"), t.exec("cat kept").args(["--read-only"])].map(|call| at(call).ok()), [KEPT; 2]);
    at(t.cofferdam(["stop"])).ok();
    job.wait_for_end();
    assert_eq!(listing.args([format!("label=dev.cofferdam.session={id}")]).ok(), "");
    assert_eq!((t.session_folders(), t.list("."), t.read("kept")), (vec![], vec!["kept".into()], KEPT.into()));
}

fn docker_restarts_under_a_session(t: &Fixture) {
    let folder = t.mkdir(t.root.join("d"));
    let address = format!("unix://{}/socket", folder.display());
    let settings = serde_json::json!({
        "hosts": [address], "pidfile": folder.join("pid"), "data-root": folder.join("data"), "exec-root": folder,
        "bridge": "none", "iptables": false, "storage-driver": "vfs",
    });
    t.write(folder.join("daemon.json"), settings.to_string());
    // Namespaces of its own keep its mounts and rules off the host, and the host's containerd out of its sight.
    let script = "mount -t tmpfs run /run && exec dockerd --config-file daemon.json";
    let server = t.host(script).dir(&folder).through(["unshare", "--net", "--mount"]);
    restart_under_a_session(t, "DOCKER_HOST", &address, &server, "--host");
}

fn podmans_service_restarts_under_a_session(t: &Fixture) {
    let address = format!("unix://{}", t.root.join("podman.sock").display());
    let server = t.engine(["system", "service", "--time=0", &address]);
    restart_under_a_session(t, "CONTAINER_HOST", &address, &server, "--url");
}

/// A small disk over the state folder, for as long as this lives.
struct Disk(Child);

impl Disk {
    fn mount(t: &Fixture) -> Self {
        // An engine must see it. Other providers get a namespace, so that no other case meets the mount.
        let mut command = Command::new("unshare");
        command.args((!t.target.is_engine()).then_some("--mount")).args(["sh", "-c"]);
        command.arg(r#"mount -t tmpfs -o size=8m small "$0" && echo && { read _; umount --lazy "$0"; }"#);
        command.arg(t.mkdir(t.root.join("state"))).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        assert!(BufReader::new(child.stdout.take().unwrap()).lines().next().is_some(), "cannot mount a disk");
        Self(child)
    }

    fn reach(&self, call: Call) -> Call {
        call.through(["nsenter", "--mount", "--target", &self.0.id().to_string(), "--"])
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.0.wait();
    }
}

fn a_full_disk_gives_a_clear_error(t: &Fixture) {
    t.write("kept", KEPT);
    let disk = Disk::mount(t);
    let on_disk = |call: Call| disk.reach(call.opt("-C", &t.project));
    let in_state = |script: &str| disk.reach(t.host(format!(r#"cd "$XDG_STATE_HOME" && {script}"#))).ok();
    let fill = || in_state("! cat /dev/zero >>filler");

    // A start writes several things, and each of them is to be the first that fails.
    for warm_up in [None, Some(t.run("true"))] {
        warm_up.into_iter().for_each(|call| drop(on_disk(call).ok()));
        for free_pages in [0, 1, 2, 4].into_iter().take(size(2, 4)) {
            fill();
            in_state(&format!("truncate -s -{} filler", free_pages * 4096));
            let output = on_disk(t.run("cat kept")).output();
            if output.code != 0 || free_pages == 0 {
                expect_clear_error(output.says("No space left").says("remedy: free some space"));
            }
            in_state("rm filler");
        }
    }

    assert_eq!(on_disk(t.exec("cat kept")).ok(), KEPT);
    on_disk(t.exec("cat /dev/zero >/tmp/large")).fails();
    // Longer than what is left of the log's last page.
    let output = on_disk(t.exec(format!("cat kept # {}", "x".repeat(5000)))).exits(0).says("audit log");
    assert_eq!(output.stdout, KEPT);
    on_disk(t.exec("rm /tmp/large; echo after the flood")).ok();
    assert!(on_disk(t.cofferdam(["log"])).ok().contains("after the flood"));

    fill();
    on_disk(t.cofferdam(["stop"])).ok();
    assert_eq!(in_state("find cofferdam/sessions cofferdam/sockets -mindepth 1; find . -name '*.draft'"), "");
    drop(disk);
    expect_clean_end(t, &[]);
}

/// Its mount is the host's, which a sandbox of another case might be starting with as it goes.
fn a_full_disk_gives_a_clear_error_on_an_engine(t: &Fixture) {
    a_full_disk_gives_a_clear_error(t);
}
