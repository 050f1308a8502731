//! Where the project is, whatever it is called and however it is reached.

use std::ffi::OsStr;
use std::path::Path;

use crate::support::Fixture;

cases![
    project_is_writable_at_its_host_path[Everywhere],
    awkward_names_work[Everywhere],
    project_may_be_outside_the_home_or_under_tmp,
    symlinked_project_has_both_names,
    symlinked_grant_has_both_names,
    missing_workspace_is_refused,
    home_and_root_are_refused_unless_named,
];

/// Reads and writes in `project`, named by `-C` from elsewhere.
#[track_caller]
fn expect_usable(t: &Fixture, project: &Path) {
    t.write(project.join("in"), "content");
    let printed = t.run("cp in out && pwd -P").dir(&t.root).opt("-C", project).ok();
    assert_eq!(printed, format!("{}\n", project.canonicalize().unwrap().display()));
    assert_eq!(t.read(project.join("out")), "content");
    assert_eq!(t.list(project), ["in", "out"]);
}

fn project_is_writable_at_its_host_path(t: &Fixture) {
    t.write("old", "from the host");
    let script = format!("cd '{}' && mkdir sub && mv old sub/new", t.project.display());
    t.exec(script).ok();
    assert_eq!(t.read("sub/new"), "from the host");

    t.write("later", "live");
    assert_eq!(t.exec("cat later").ok(), "live");
    assert_eq!(t.exec("cat later").dir(&t.home).opt("--workspace", "project/sub/..").ok(), "live");
    assert_eq!(t.sessions().len(), 1, "one folder, spelt two ways, is one project");
    if t.target.is_engine() {
        t.exec("cp /workspace/later /workspace/copy").ok();
        assert_eq!(t.read("copy"), "live");
    }
}

fn awkward_names_work(t: &Fixture) {
    for name in ["a:b,ro c=d \"e\" 'f' 项目", r"-[x]*?{y} $HOME \040"] {
        if t.target.provider == "kubernetes" && name.contains(':') {
            t.run("true").dir(t.mkdir(t.home.join(name))).refused("colon");
        } else {
            expect_usable(t, &t.home.join(name));
        }
    }

    // Read as a pattern, the project's name would also match its neighbour's.
    let project = t.mkdir(t.home.join("app[12]*"));
    t.write(t.home.join("app1/secret"), "secret");
    let peek = t.run("cat ../app1/secret").dir(project);
    assert_eq!(peek.clone().unconfined().ok(), "secret");
    peek.fails();
}

fn project_may_be_outside_the_home_or_under_tmp(t: &Fixture) {
    expect_usable(t, &t.root.join("srv/project"));

    let under_tmp = tempfile::tempdir_in("/tmp").unwrap();
    std::os::unix::fs::chown(&under_tmp, Some(t.uid), Some(t.gid)).unwrap();
    expect_usable(t, &under_tmp.path().join("project"));
}

fn symlinked_project_has_both_names(t: &Fixture) {
    let link = t.symlink(&t.project, t.home.join("link"));
    let script = format!(
        "echo one > '{0}/file' && echo two >> '{1}/file' && cat '{0}/file'",
        link.display(),
        t.project.display()
    );
    assert_eq!(t.exec(script).dir(&t.root).opt("-C", &link).ok(), "one\ntwo\n");
    assert_eq!(t.read("file"), "one\ntwo\n");

    t.exec("true").ok();
    assert_eq!(t.sessions().len(), 1, "both names are one project");
}

fn symlinked_grant_has_both_names(t: &Fixture) {
    let real = t.mkdir(t.root.join("data"));
    let link = t.symlink(&real, t.home.join("link"));
    t.write(real.join("file"), "granted");
    let sh = |script: &str| {
        t.exec_argv(["sh".as_ref(), "-c".as_ref(), OsStr::new(script), "sh".as_ref(), link.as_ref(), real.as_ref()])
    };
    let read = sh(r#"for dir; do cat "$dir/file" 2>/dev/null || printf no; done"#);
    let write = sh(r#"for dir; do { echo x >> "$dir/new"; } 2>/dev/null && printf yes || printf no; done"#);

    assert_eq!(read.clone().ok(), "nono");
    assert_eq!(read.clone().opt("--allow-read", &link).ok(), "grantedgranted");
    assert_eq!(write.clone().opt("--allow-read", &link).ok(), "nono");
    assert_eq!(write.opt("--allow-write", &link).ok(), "yesyes");
    assert_eq!(t.read(real.join("new")), "x\nx\n");
    assert_eq!(read.ok(), "nono", "a grant ends with its command");
}

fn missing_workspace_is_refused(t: &Fixture) {
    t.run("true").opt("-C", "no-such-folder").refused("no-such-folder");
    t.exec("true").opt("-C", "no-such-folder").refused("no-such-folder");
    assert_eq!(t.list("."), [""; 0]);

    t.run("true").opt("-C", t.write("plain-file", "")).refused("plain-file");
    assert_eq!(t.session_folders(), [""; 0]);
}

fn home_and_root_are_refused_unless_named(t: &Fixture) {
    t.run("true").dir("/").refused("-C");
    t.run("touch ran").dir(&t.home).refused("-C");
    assert!(!t.exists(t.home.join("ran")));

    t.run("touch ran").opt("-C", &t.home).ok();
    assert!(t.exists(t.home.join("ran")));
}
