//! Root and other users in an image, for a session and for one command.

use serde_json::json;

use crate::image_store::{archive, base};
use crate::support::Fixture;

cases![
    one_command_runs_as_a_user_that_root_has_added[Everywhere, Provider("linux")],
    one_command_runs_as_another_user_on_an_engine[Provider("docker"), Images],
    root_of_an_image_lifts_no_cover[Everywhere, Provider("linux")],
    session_runs_as_a_user_of_the_image[Provider("linux")],
];

fn image(t: &Fixture) -> String {
    archive(t, &[base(t)], json!({ "Env": ["PATH=/bin"] }))
}

fn check_other_user(t: &Fixture, image: &str) {
    let exec = |user: &str, script: &str| t.exec(script).image(image).opt("--user", user);
    exec("root", "echo db:x:105:106::/var/db:/bin/sh >> /etc/passwd && mkdir -p /var/db && chown 105:106 /var/db").ok();
    let as_db = "echo $(id -u):$(id -g) $HOME; touch ~/made; grep CapEff /proc/self/status";
    assert_eq!(exec("db", as_db).ok(), "105:106 /var/db\nCapEff:\t0000000000000000\n");
    assert_eq!(exec("7:8", "id -u").ok(), "7\n");
    exec("db", "unshare -U true || unshare -n true").fails();
    exec("nobody-here", "true").exits(125).says("no user nobody-here");
    exec("db", "true").opt("--shell", "main").refused("named shell");
    // A command with a grant has a sandbox of its own, which gets the session's files.
    assert_eq!(exec("root", "id -u; ls /var/db").opt("--allow-read", t.mkdir(t.root.join("data"))).ok(), "0\nmade\n");
}

fn one_command_runs_as_a_user_that_root_has_added(t: &Fixture) {
    check_other_user(t, &image(t));
}

fn one_command_runs_as_another_user_on_an_engine(t: &Fixture) {
    check_other_user(t, "cofferdam-test-tools");
}

fn root_of_an_image_lifts_no_cover(t: &Fixture) {
    t.write(".env", "KEY=hunter2");
    t.write(".cofferdam/config.toml", "version = 1");
    let image = image(t);
    let as_root = |script: &str| t.exec(script).image(&image).opt("--user", "root");
    assert_eq!(as_root("grep CapEff /proc/self/status").ok(), "CapEff:\t00000000000000fb\n");
    for script in [
        "cat .env",
        "umount .env",
        "unshare -Um true",
        "echo >> .cofferdam/config.toml",
        "cat /proc/1/environ",
        "touch /dev/new",
        "mknod /disk b 8 0",
    ] {
        as_root(script).fails();
    }
    as_root("rm -r /etc/group /bin/vi; touch /installed").ok();
    t.run("test -e /bin/vi && test ! -e /installed").image(&image).opt("--user", "root").ok();
    let grow = "while :; do head -c 1000000 /dev/zero >> /large; sleep 0.02; done";
    t.run(grow).image(&image).opt("--user", "root").opt("--disk", "8m").exits(137);
}

fn session_runs_as_a_user_of_the_image(t: &Fixture) {
    let image = image(t);
    assert_eq!(t.exec("echo $(id -u):$(id -g) $USER").image(&image).opt("--user", "ada").ok(), "70:71 ada\n");
    t.exec("true").image(&image).opt("--user", "root").refused("user");
    t.run("true").image(&image).opt("--user", "grace").refused("no user grace");
}
