//! Sessions hear of changes through one feed for each project, and leave inotify's watches to other programs.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};

use crate::support::Fixture;

cases![
    sessions_share_their_watches_and_leave_half[OneTarget, Namespaces, Tool("python3"), Tool("setpriv")],
    a_change_that_could_not_be_looked_at_is_found_later[OneTarget, Unprivileged, Mounts],
];

/// Runs `$SCRIPT` in a user namespace of its own, which has a lower limit on watches.
const WITH_1000_WATCHES: &str = r#"unshare --map-current-user --keep-caps sh -c '
    echo 1000 > /proc/sys/user/max_inotify_watches &&
    exec setpriv --inh-caps=-all --ambient-caps=-all sh -c "$SCRIPT"'"#;

/// Prints how many watches a program can still get.
const COUNT_FREE_WATCHES: &str = "import ctypes, os, tempfile
libc = ctypes.CDLL(None)
queue, count = libc.inotify_init(), 0
with tempfile.TemporaryDirectory() as top:
    while True:
        os.mkdir(f'{top}/{count}')
        if libc.inotify_add_watch(queue, f'{top}/{count}'.encode(), 2) < 0: break
        count += 1
print(count)";

fn sessions_share_their_watches_and_leave_half(t: &Fixture) {
    t.mkdir(t.root.join("large"));
    let script = format!(
        r#"set -e
        cofferdam={}
        edit_and_undo() {{
            $cofferdam exec --session $1 --provider linux -c "echo edited > 100/$1"
            test -e 100/$1
            $cofferdam undo >&2
            test ! -e 100/$1
        }}
        seq 150 | xargs mkdir
        edit_and_undo first
        edit_and_undo first
        python3 -c "$COUNT"
        for name in second third fourth second third fourth; do edit_and_undo $name; done
        python3 -c "$COUNT"
        cd {}
        seq 600 | xargs mkdir
        for name in first first second; do edit_and_undo $name; done
        python3 -c "$COUNT"
        $cofferdam stop --all >&2"#,
        t.binary().display(),
        t.root.join("large").display(),
    );
    let printed = t.host(WITH_1000_WATCHES).env("SCRIPT", script).env("COUNT", COUNT_FREE_WATCHES).ok();
    let free: Vec<u32> = printed.lines().map(|line| line.parse().unwrap()).collect();
    let [with_one, with_four, past_the_budget] = free[..] else { panic!("{printed}") };
    assert!(with_one <= 850, "the project is not watched: {free:?}");
    assert!(with_four + 50 > with_one, "more sessions take more watches: {free:?}");
    assert!(past_the_budget >= 500, "under half is left: {free:?}");
}

fn a_change_that_could_not_be_looked_at_is_found_later(t: &Fixture) {
    let file = t.write("a/b/c/folder/file", "first\n");
    let folder = file.parent().unwrap();
    fs::set_permissions(folder, fs::Permissions::from_mode(0o700)).unwrap();
    t.exec("true").ok();
    // The events are taken while the folder is closed to the user, and it then opens again with the mode that it had.
    t.host("echo mine > file && echo mine > new").dir(folder).ok();
    chown(folder, Some(0), None).unwrap();
    t.exec("true").ok();
    chown(folder, Some(t.uid), None).unwrap();

    t.exec("cd a/b/c/folder && echo spoilt > file && rm new").ok();
    t.cofferdam(["undo"]).ok();
    assert_eq!(t.read(&file), "mine\n");
    assert_eq!(t.read(folder.join("new")), "mine\n");
}
