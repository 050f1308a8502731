//! Servers live on, and commands reach them.

use crate::support::{Fixture, eventually, free_port};

cases![
    server_outlives_saves_new_paths_and_new_grants[Tool("python3"), Tool("curl"), Tool("git")],
    what_a_job_plants_is_not_taken_over[Namespaces],
    command_with_a_grant_shares_the_loopback[Namespaces, Tool("python3"), Tool("curl")],
    settings_that_take_access_away_end_jobs,
    job_can_be_awaited_and_followed,
    stop_names_the_other_sessions,
];

const FETCH: &str = "curl -sf --max-time 20 localhost";

/// Starts one as job 1, and returns its port.
fn serve(t: &Fixture) -> u16 {
    let port = free_port();
    t.write("page", "served");
    t.exec(format!("exec python3 -m http.server -b 127.0.0.1 {port}")).args(["--detach"]).ok();
    eventually("the server answers", || t.exec(format!("{FETCH}:{port}/page")).output().code == 0);
    port
}

/// As editors do.
pub fn save(t: &Fixture, file: &str, content: &str) {
    std::fs::rename(t.write("saving", content), t.path(file)).unwrap();
}

fn server_outlives_saves_new_paths_and_new_grants(t: &Fixture) {
    t.write(".env", "A=1");
    t.write("../data/file", "granted");
    t.repository("../unrelated");
    let published = free_port();
    let port = serve(t);
    let changes: [&dyn Fn(); 5] = [
        &|| save(t, ".env", "A=2"),
        &|| drop(t.write(".mcp.json", "{}")),
        &|| drop(t.exec("git init -q").ok()),
        &|| drop(t.host("git config user.name Other").ok()),
        &|| {
            drop(t.write(
                "../.config/cofferdam/config.toml",
                format!("allow_read = ['~/data']\npublish = ['{published}:{port}']\n"),
            ))
        },
    ];
    for change in changes {
        change();
        let output = t.exec(format!("{FETCH}:{port}/page && ! cat .env")).exits(0);
        assert!(output.stdout == "served" && !output.stderr.contains("ended the background"), "{output}");
    }
    assert_eq!(t.exec(format!("cat '{}'", t.home.join("data/file").display())).ok(), "granted");
    assert_eq!(t.host(format!("{FETCH}:{published}/page")).ok(), "served");
    t.cofferdam(["job", "stop", "1"]).ok();
    t.exec(format!("python3 -c 'import socket; socket.create_server((\"127.0.0.1\", {port}))'")).ok();
    let id = t.session("default").id;
    eventually("the old sandbox has gone", || t.containers(&id).len() <= 1);
}

/// Job 1, which runs each line of its input.
pub fn start_obedient_job(t: &Fixture) {
    t.exec("while read line; do eval \"$line\" >/dev/null; echo \"done $?\"; done").args(["--detach"]).ok();
}

/// The status of `line` in that job.
pub fn in_job(t: &Fixture, line: &str) -> String {
    let results = || {
        t.cofferdam(["job", "output", "1"])
            .ok()
            .lines()
            .filter_map(|it| it.strip_prefix("done "))
            .map(String::from)
            .collect::<Vec<_>>()
    };
    let before = results().len();
    t.cofferdam(["job", "input", "1"]).stdin(format!("{line}\n")).ok();
    eventually("the job has obeyed", || results().len() > before);
    results().pop().unwrap()
}

fn what_a_job_plants_is_not_taken_over(t: &Fixture) {
    t.write(".env", "A=1");
    start_obedient_job(t);
    for count in 1..=2 {
        save(t, ".env", "A=2");
        assert_eq!(in_job(t, "echo own > .mcp.json"), "0");
        // The look of every second may come first, and then its notice goes to another call.
        t.exec("true").ok();
        assert!(!t.exists(".mcp.json"));
        assert_eq!(t.cofferdam(["quarantine", "list"]).json(0).as_array().unwrap().len(), count);
    }
}

fn command_with_a_grant_shares_the_loopback(t: &Fixture) {
    t.mkdir("../out");
    let fetch = t.exec(format!("{FETCH}:{}/page", serve(t)));
    assert_eq!(fetch.clone().opt("--allow-write", "../out").ok(), "served");
    fetch.clone().opt("--allow-domain", "example.test").fails().says("a loopback of its own");
    fetch.opt("--forbid", "page").fails().says("a loopback of its own");
}

fn settings_that_take_access_away_end_jobs(t: &Fixture) {
    let job = t.job();
    t.exec(job.to_string()).args(["--detach"]).ok();
    job.wait_for_start();
    t.write("../.config/cofferdam/config.toml", "allow_read = ['~/.config']\n");
    t.exec("true").exits(0).says("live on");
    assert_eq!(t.cofferdam(["job", "wait", "1", "--timeout", "1s"]).output().code, 124);
    t.write("../.config/cofferdam/config.toml", "protect = ['tracked']\n");
    t.exec("true").exits(0).says("ended the background jobs");
    job.wait_for_end();
}

fn job_can_be_awaited_and_followed(t: &Fixture) {
    t.exec("echo first; read line; echo $line >&2; exit 3").args(["--detach"]).ok();
    let (mut follower, waiter) =
        (t.cofferdam(["job", "output", "--follow", "1"]).spawn(), t.cofferdam(["job", "wait", "1"]).spawn());
    follower.expect("first");
    t.cofferdam(["job", "input", "1"]).stdin("second\n").ok();
    waiter.finish().exited(3);
    assert_eq!(follower.finish().exited(0).stdout, "first\nsecond\n");
    t.cofferdam(["job", "wait", "1"]).exits(3);
    t.cofferdam(["job", "wait", "2"]).refused("job");
}

fn stop_names_the_other_sessions(t: &Fixture) {
    t.start();
    t.sandboxed("start").opt("--session", "agent").ok();
    t.cofferdam(["stop"]).exits(0).says("still live in this project: agent");
    assert_eq!(t.cofferdam(["stop", "--session", "agent"]).exits(0).stderr, "");
}
