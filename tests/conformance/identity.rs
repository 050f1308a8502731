//! Who a command is, and whose its files are.

use std::os::unix::fs::{MetadataExt, chown};

use crate::support::Fixture;

cases![
    files_belong_to_the_user[Everywhere],
    root_acts_as_the_projects_owner[Root],
    no_capabilities_and_no_new_privileges[Everywhere, Namespaces],
];

fn owner(t: &Fixture, path: &str) -> (u32, u32) {
    let metadata = t.path(path).metadata().unwrap();
    (metadata.uid(), metadata.gid())
}

fn files_belong_to_the_user(t: &Fixture) {
    t.exec("mkdir -p dir/sub && touch dir/sub/file").ok();
    for path in ["dir", "dir/sub/file"] {
        assert_eq!(owner(t, path), (t.uid, t.gid), "{path}");
    }
    t.host("rm -r dir").ok();

    let (uid, gid) = t.ids_inside();
    assert_eq!(t.exec("id -u; id -g").ok(), format!("{uid}\n{gid}\n"));
    t.exec("id -un && id -gn").ok();
    // A pod's volumes are root's.
    t.exec("test -O ~ && test -O .").exits((t.target.provider == "kubernetes").into());

    // As Go's module cache does, which defeats a plain recursive removal.
    t.exec("mkdir -p ~/cache/sub && touch ~/cache/sub/file && chmod -R a-w ~/cache").ok();
    t.stop();
    assert_eq!(t.session_folders(), [""; 0]);
}

fn root_acts_as_the_projects_owner(t: &Fixture) {
    chown(&t.project, Some(4242), Some(4243)).unwrap();
    let printed = t.run("touch file ~/file && id -un >/dev/null && id -u").ok();
    assert_eq!(printed, "4242\n");
    assert_eq!(owner(t, "file"), (4242, 4243));
}

fn no_capabilities_and_no_new_privileges(t: &Fixture) {
    let status = t.exec("cat /proc/self/status").ok();
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    for set in ["CapInh:", "CapPrm:", "CapEff:", "CapAmb:"] {
        assert_eq!(field(set), Some("0000000000000000"), "{set}");
    }
    assert_eq!(field("NoNewPrivs:"), Some("1"));
    assert_eq!(field("Seccomp:"), Some("2"));

    if t.uid == 0 {
        let give_away = "touch file && chown 4242 file";
        t.exec(give_away).fails();
        t.run(give_away).unconfined().ok();
    }
}
