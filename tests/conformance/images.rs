//! Any local image works. `scripts/test-host` makes these from BusyBox; none has `/etc/passwd`.

use std::os::unix::fs::MetadataExt;

use crate::support::{Fixture, NotFoundServer, eventually};

cases![
    no_bash_and_no_passwd[Images],
    entrypoint_is_not_run[Images],
    images_user_is_overridden[Images],
    no_shell_at_all[Everywhere, Images],
    missing_image_is_refused[Engine],
];

fn no_bash_and_no_passwd(t: &Fixture) {
    t.sandboxed("start").image("cofferdam-test-busybox").ok();
    let exec = |script| t.exec(script).without_image();
    exec("test -e /bin/busybox && ! command -v bash").ok();
    exec("whoami && touch ~/file /tmp/file file").ok();
    assert_eq!(exec("echo $HOME").ok(), format!("{}\n", t.home.display()));
    assert!(exec("echo $PATH").ok().contains("/bin:/image-path"), "an image keeps its own PATH");
    exec("test -t 1").terminal().finish().exited(0);
    assert_eq!(t.list("."), ["file"]);
}

fn entrypoint_is_not_run(t: &Fixture) {
    let output = t.run("echo ours").image("cofferdam-test-entrypoint").exits(0);
    assert_eq!((&*output.stdout, &*output.stderr), ("ours\n", ""));
}

fn images_user_is_overridden(t: &Fixture) {
    let printed = t.run("touch file ~/file && id -u").image("cofferdam-test-user").ok();
    assert_eq!(printed, format!("{}\n", t.ids_inside().0));
    assert_eq!(t.path("file").metadata().unwrap().uid(), t.uid);
}

fn no_shell_at_all(t: &Fixture) {
    t.sandboxed("start").image("cofferdam-test-noshell").ok();
    assert_eq!(t.exec_argv(["cat"]).without_image().stdin("works").ok(), "works");

    let output = t.exec("echo hi").without_image().output().says("shell");
    assert!([125, 127].contains(&output.code), "{output}");
    assert_eq!(t.exec_argv(["echo", "still"]).without_image().ok(), "still\n");
}

fn missing_image_is_refused(t: &Fixture) {
    // A registry of our own that has nothing, so that a pull goes nowhere else.
    let registry = NotFoundServer::start();
    let image = format!("127.0.0.1:{}/cofferdam-test-missing", registry.port);
    t.run("touch ran").image(&image).refused("cofferdam-test-missing");
    t.exec("touch ran").image(&image).refused("cofferdam-test-missing");
    assert!(!t.exists("ran"));
    assert_eq!(t.sessions(), []);
    eventually("no session folder is left", || t.session_folders().is_empty());
}
