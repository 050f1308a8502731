//! Choosing a provider, and what is said when the choice cannot be honoured.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;

use crate::support::{Call, Fixture, Output};

cases![
    flag_and_variables_have_an_order,
    true_means_docker_where_it_answers[Provider("docker")],
    none_warns_on_every_run,
    misuse_is_125,
    dead_socket_is_refused[Engine],
    forbidden_socket_is_refused[Engine, Unprivileged],
    engine_that_cannot_see_the_project_is_refused[Provider("docker"), Root],
];

/// Prints the provider's name, with nothing selected yet.
fn which(t: &Fixture) -> Call {
    t.run("printf %s $SANDBOX").without_env("COFFERDAM_SANDBOX")
}

fn flag_and_variables_have_an_order(t: &Fixture) {
    let provider = t.target.provider;
    let variables = ["COFFERDAM_SANDBOX", "QWEN_SANDBOX", "GEMINI_SANDBOX"];
    let off = |call: Call, name: &&str| call.env(name, "none");
    // The network is named because two of the variables would open it.
    let which = || which(t).opt("--network", "none");

    assert_eq!(variables.iter().fold(which(), off).opt("--provider", provider).ok(), provider);
    for (rank, winner) in variables.iter().enumerate() {
        let call = variables[rank + 1..].iter().fold(which(), off);
        assert_eq!(call.env(winner, provider.to_uppercase()).ok(), provider, "{winner}");
    }
}

fn true_means_docker_where_it_answers(t: &Fixture) {
    assert_eq!(which(t).env("COFFERDAM_SANDBOX", "true").ok(), "docker");
    assert_eq!(which(t).env("COFFERDAM_SANDBOX", "false").args(["-s"]).ok(), "docker");
    // With no choice made, an image implies an engine.
    assert_eq!(which(t).ok(), "docker");
}

fn none_warns_on_every_run(t: &Fixture) {
    for value in ["none", "false", "0"] {
        let call = t.run("echo out").without_image().env("COFFERDAM_SANDBOX", value);
        assert_eq!(call.exits(0).says("sandbox").stdout, "out\n");
    }
    for _ in 0..2 {
        t.exec("true").unconfined().exits(0).says("sandbox");
    }
    let job = t.job();
    t.exec(job.to_string()).unconfined().opt("--timeout", "200ms").exits(124);
    job.wait_for_end();
}

fn misuse_is_125(t: &Fixture) {
    let touch = || t.run("touch ran");
    touch().opt("--provider", "dokcer").refused("dokcer");
    touch().env("COFFERDAM_SANDBOX", "dokcer").refused("dokcer");
    touch().without_env("COFFERDAM_SANDBOX").env("QWEN_SANDBOX", "dokcer").refused("dokcer");
    touch().args(["--no-such-option"]).exits(125);
    touch().opt("--timeout", "90").exits(125);
    t.sandboxed("run").exits(125);
    t.cofferdam(["run", "-c", "touch ran", "--", "touch", "ran"]).exits(125);
    t.cofferdam(["no-such-subcommand"]).exits(125);
    assert!(!t.exists("ran"));

    assert!(t.cofferdam(["--help"]).ok().contains("exec"));
    assert!(t.cofferdam(["--version"]).ok().contains(env!("CARGO_PKG_VERSION")));
}

/// Expects a refusal that names the socket, with no other engine used in its place.
#[track_caller]
fn expect_refusal_of(t: &Fixture, socket: &Path) -> Output {
    let variable = if t.target.provider == "docker" { "DOCKER_HOST" } else { "CONTAINER_HOST" };
    let address = format!("unix://{}", socket.display());
    let name = socket.to_string_lossy();
    t.exec("touch ran").env(variable, &address).refused(&name);
    let output = t.run("touch ran").env(variable, &address).refused(&name);
    assert!(!t.exists("ran"));
    output
}

fn dead_socket_is_refused(t: &Fixture) {
    let socket = t.root.join("engine.sock");
    expect_refusal_of(t, &socket);

    drop(UnixListener::bind(&socket).unwrap());
    fs::set_permissions(&socket, Permissions::from_mode(0o666)).unwrap();
    expect_refusal_of(t, &socket);
}

fn forbidden_socket_is_refused(t: &Fixture) {
    let socket = t.root.join("engine.sock");
    let _listener = UnixListener::bind(&socket).unwrap();
    fs::set_permissions(&socket, Permissions::from_mode(0o000)).unwrap();
    expect_refusal_of(t, &socket).says("permission");
}

fn engine_that_cannot_see_the_project_is_refused(t: &Fixture) {
    // As with a remote engine, or from inside a container: the caller has files that the daemon lacks.
    let call = t.run("true").opt("-C", "mine");
    let in_namespace = |prepare: &str| {
        let script = format!(r#"{prepare} && cd "$PWD" && mkdir mine && touch mine/file && exec "$@""#);
        call.clone().through(["unshare", "--mount", "sh", "-c", &script, "sh"])
    };
    in_namespace("mount -t tmpfs none .").refused("mine");
    assert_eq!(t.list("."), [""; 0], "the engine made the missing folder");
    in_namespace("true").ok();
}
