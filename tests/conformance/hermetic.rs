//! `--hermetic` brings nothing of the user's, and `--no-project` no folder of the host either.

use serde_json::json;

use crate::image_store::{archive, base};
use crate::support::{Call, Fixture};

cases![
    nothing_of_the_users_comes_along[Everywhere, Namespaces, Tool("git")],
    image_is_the_whole_world[Everywhere, Provider("linux")],
    image_of_an_engine_is_the_whole_world[Everywhere, Engine, Images],
    no_project_needs_an_image_and_takes_no_paths[OneTarget],
];

/// The provider has to be a flag then.
fn with(flag: &str, t: &Fixture, call: Call) -> Call {
    call.args([flag]).opt("--provider", t.target.provider).env("COLOUR", "green")
}

fn nothing_of_the_users_comes_along(t: &Fixture) {
    t.git_identity();
    t.write(t.home.join(".config/cofferdam/config.toml"), "env = ['SETTING=read']");
    t.write(t.home.join(".npmrc"), "registry=https://npm.test\n");
    t.write(".env", "KEY=hunter2");
    let look = "echo $COLOUR $SETTING $(git config user.email) $(cat ~/.npmrc .env 2>/dev/null)";
    assert_eq!(t.run(look).env("COLOUR", "green").ok(), "green read ada@example.com registry=https://npm.test\n");
    assert_eq!(with("--hermetic", t, t.run(look)).ok(), "\n");
    let named = t.write(t.root.join("named.toml"), "env = ['SETTING=named']");
    assert_eq!(
        with("--hermetic", t, t.run(look)).opt("--env", "COLOUR").opt("--settings", named).ok(),
        "green named\n"
    );
    t.exec("true").ok();
    with("--hermetic", t, t.exec("true")).refused("without --hermetic");
}

fn image_is_the_whole_world(t: &Fixture) {
    t.write("mine", "");
    let base = base(t);
    t.host("mkdir -p more/tmp && touch more/tmp/of-image && tar -C more -cf more.tar .").dir(&t.root).ok();
    let layers = [base, t.root.join("more.tar")];
    let image = archive(t, &layers, json!({ "Env": ["PATH=/bin"], "WorkingDir": "/app" }));
    let exec = |script: &str| with("--no-project", t, t.exec(script)).image(&image);
    assert_eq!(
        exec("echo $(id -u) $PWD $HOME $COLOUR /tmp/*; touch made /etc/made").ok(),
        "0 /app /root /tmp/of-image\n"
    );
    exec(&format!("test -e /app/made && test ! -e /workspace && test ! -e {}", t.root.display())).ok();
    assert_eq!(exec("id -u").opt("--user", "ada").ok(), "70\n");
    exec("cd /etc").opt("--shell", "main").ok();
    assert_eq!(t.exec("echo $PWD $COLOUR").env("COLOUR", "red").opt("--shell", "main").ok(), "/etc\n");
    exec("test -e made && touch later").opt("--allow-domain", "one.test").ok();
    exec("test -e later").ok();
    assert_eq!(t.list("."), ["mine"]);
    t.stop();

    let image = archive(t, &layers, json!({ "Env": ["PATH=/bin"], "User": "ada" }));
    let run = || with("--no-project", t, t.run("echo $(id -u):$(id -g) $PWD $HOME")).image(&image).dir(&t.home);
    assert_eq!(run().ok(), "70:71 / /data\n");
}

fn image_of_an_engine_is_the_whole_world(t: &Fixture) {
    let run = |image, script: &str| {
        with("--no-project", t, t.run(script)).image(image).args(t.target.has_a_copy().then_some("--sync"))
    };
    assert_eq!(run("cofferdam-test-user", "echo $(id -u) $PWD $COLOUR").ok(), "4321 /\n");
    run("cofferdam-test-busybox", &format!("touch /made && test ! -e /workspace && test ! -e {}", t.root.display()))
        .ok();
}

fn no_project_needs_an_image_and_takes_no_paths(t: &Fixture) {
    with("--no-project", t, t.run("touch ran")).refused("--no-project");
    t.run("touch ran").args(["--no-project"]).unconfined().refused("--no-project");
    assert!(!t.exists("ran"));
    if t.target.provider == "linux" {
        let image = archive(t, &[base(t)], json!({}));
        with("--no-project", t, t.run("true")).image(&image).opt("--allow-read", &t.root).refused("--allow-read");
    }
}
