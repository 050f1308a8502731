//! The options that widen and narrow what a command may touch.

use std::os::unix::net::UnixListener;

use crate::support::Fixture;

cases![
    grants_give_what_they_name_to_one_command[Everywhere],
    missing_grant_is_skipped_with_a_warning,
    forbidden_paths_cannot_be_read_or_changed[Everywhere],
    forbidden_path_beats_grants,
    patterns_are_anchored_at_the_workspace,
    protected_paths_can_only_be_read[Everywhere],
    read_only_project_keeps_home_and_tmp,
    agents_control_files_are_protected,
    ignore_files_forbid,
    link_in_the_project_widens_no_grant,
    no_grant_exposes_the_state[Everywhere],
    no_grant_exposes_an_engines_socket[Namespaces],
    workspace_in_a_forbidden_path_is_refused,
    home_as_workspace_hides_the_state,
    root_on_an_engine_can_manage_packages[Images],
];

fn grants_give_what_they_name_to_one_command(t: &Fixture) {
    t.write("../data/file", "granted");
    t.write("../data-too/file", "private");
    let [read, write] = [t.exec("cat ../data/file"), t.exec("printf changed > ../data/file")];
    t.start();

    assert_eq!(read.clone().opt("--allow-read", "~/data").ok(), "granted");
    t.exec("cat ../data-too/file").opt("--allow-read", "~/data").fails();
    write.clone().opt("--allow-read", "~/data").protected();
    read.fails();

    write.opt("--allow-write", "../data").ok();
    t.exec("printf again > ../data/file || true").ok();
    assert_eq!(t.read("../data/file"), "changed");
}

fn missing_grant_is_skipped_with_a_warning(t: &Fixture) {
    let output = t.run("echo ran").opt("--allow-write", "~/absent").exits(0).says("absent");
    assert_eq!(output.stdout, "ran\n");
    assert!(!t.exists("../absent"));
}

fn forbidden_paths_cannot_be_read_or_changed(t: &Fixture) {
    t.write("key", "secret");
    t.write("vault/key", "secret");
    t.symlink("key", "link");
    t.start();
    let narrowed = |script: &str| t.exec(script).args(["--forbid", "key", "--forbid", "vault"]);

    for peek in ["cat key", "cat link", "cat vault/key", "ls vault"] {
        narrowed(peek).forbidden();
    }
    if t.target.is_engine() {
        narrowed("cat /workspace/key").forbidden();
    }
    for change in ["echo x > key", "rm -f key", "mv key moved", "ln key hard", "touch vault/new", "mv vault moved"] {
        // A copy has nothing there to remove.
        narrowed(if t.target.has_a_copy() { change.replace(" -f", "") } else { change.into() }.as_str()).fails();
    }
    narrowed("chmod 777 key vault; cat key || ls vault").forbidden();
    assert_eq!(t.list("."), ["key", "link", "vault"]);

    let control = "cat link vault/key && echo x > key && touch vault/new && mv vault moved";
    assert_eq!(t.exec(control).ok(), "secretsecret", "a restriction ends with its command");
}

fn forbidden_path_beats_grants(t: &Fixture) {
    t.write("../data/open", "open");
    t.write("../data/vault/key", "secret");
    t.sandboxed("start").opt("--allow-write", "~/data").ok();
    let peek = t.exec("cat ../data/vault/key");
    assert_eq!(peek.clone().ok(), "secret");

    assert_eq!(t.exec("cat ../data/open").opt("--forbid", "~/data/vault").ok(), "open");
    let peek = peek.opt("--forbid", "~/data/vault");
    peek.clone().forbidden();
    peek.args(["--allow-read", "~/data/vault/key", "--allow-write", "~/data/vault"]).forbidden();
}

/// A script that names those of the files which can be read.
fn readable(files: &[&str]) -> String {
    format!(r#"for f in {}; do cat "$f" >/dev/null 2>&1 && echo "$f"; done; true"#, shell_words::join(files))
}

fn patterns_are_anchored_at_the_workspace(t: &Fixture) {
    let files = ["top.pem", "sub/low.pem", "top.key", "a/b/c/d/low.key", "page[1]", "page1"];
    for file in files {
        t.write(file, "content");
    }
    let peek = t.run(readable(&files));
    assert_eq!(peek.clone().ok().lines().collect::<Vec<_>>(), files);
    let peek = peek.args(["--forbid", "*.pem", "--forbid", "**/*.key", "--forbid", "page[1]"]);
    assert_eq!(peek.ok(), "sub/low.pem\npage1\n");
}

fn protected_paths_can_only_be_read(t: &Fixture) {
    t.write("deps.lock", "lock");
    t.write("a/b/vendor/file", "file");
    t.start();
    let narrowed = |script: &str| t.exec(script).args(["--protect", "*.lock", "--protect", "a/b/vendor"]);

    assert_eq!(narrowed("cat deps.lock a/b/vendor/file && touch a/b/new").ok(), "lockfile");
    let changes = ["echo x > deps.lock", "rm deps.lock", "touch a/b/vendor/new", "mv a/b a/c", "mv a z"];
    for change in changes {
        narrowed(change).protected();
    }
    if t.target.is_engine() {
        narrowed("echo x > /workspace/deps.lock").protected();
        narrowed("mv /workspace/a /workspace/z").protected();
    }
    assert_eq!(t.read("deps.lock"), "lock");
    t.exec(changes.join(" && ")).ok();
}

fn read_only_project_keeps_home_and_tmp(t: &Fixture) {
    t.write("file", "content");
    t.mkdir("out");
    t.sandboxed("start").args(["--read-only"]).ok();
    assert_eq!(t.exec("touch ~/mark && mktemp >/dev/null && cat file").ok(), "content");
    t.exec("touch out/new").protected();
    t.exec("rm file").protected();
    if t.target.is_engine() {
        t.exec("rm /workspace/file").protected();
    }
    t.exec("touch out/new").opt("--allow-write", "out").ok();
    assert_eq!(t.list("out"), ["new"]);
}

fn agents_control_files_are_protected(t: &Fixture) {
    let files = [".cofferdam/notes", ".qwen/notes", ".gemini/notes", ".pi/notes", ".claude/notes", ".mcp.json"];
    for file in files {
        t.write(file, "{}");
    }
    t.start();
    for file in files {
        assert_eq!(t.exec(format!("cat {file} && echo x > {file}")).protected().stdout, "{}");
    }

    let change = t.exec("printf changed > .claude/notes");
    change.clone().opt("--allow-write", ".").protected();
    change.opt("--allow-write", ".claude").ok();
    assert_eq!(t.read(".claude/notes"), "changed");
}

fn ignore_files_forbid(t: &Fixture) {
    let files = ["sub/a.log", "kept.log", "data/rows", "notes", "built"];
    for file in files {
        t.write(file, "content");
    }
    t.write(".geminiignore", "# logs\n*.log\n!kept.log\n");
    t.write(".qwenignore", "data/\n");
    t.write(".cofferdamignore", "/notes\n");
    t.write(".gitignore", "built\n");

    let peek = t.run(readable(&files));
    assert_eq!(peek.clone().unconfined().ok().lines().collect::<Vec<_>>(), files);
    assert_eq!(peek.clone().ok(), "kept.log\nbuilt\n");
    assert_eq!(peek.args(["--forbid-gitignored"]).ok(), "kept.log\n");
}

fn link_in_the_project_widens_no_grant(t: &Fixture) {
    let private = t.mkdir("../private");
    t.write("../private/file", "private");
    t.symlink(&private, "out");
    t.symlink(&private, ".claude");
    let script = "cat out/file .claude/file ../private/file; touch out/new; true";

    // Refusing the option is as safe as skipping it.
    let output = t.run(script).opt("--allow-write", "out").output().says("out");
    assert_eq!(output.stdout, "", "{output}");
    assert_eq!(t.list(&private), ["file"]);

    assert_eq!(t.run("cat out/file && touch out/new").opt("--allow-write", &private).ok(), "private");
    assert_eq!(t.list(&private), ["file", "new"]);
}

fn no_grant_exposes_the_state(t: &Fixture) {
    t.start();
    let canary = t.write(t.state().join("canary"), "state");
    let beside = t.write(t.root.join("state/other"), "beside");
    let peek = t.exec(format!("cat '{}' '{}'", beside.display(), canary.display()));
    assert_eq!(t.host(format!("cat '{}'", canary.display())).ok(), "state");

    assert_eq!(peek.clone().opt("--allow-write", t.root.join("state")).fails().stdout, "beside");
    for grant in [t.state(), canary] {
        let output = peek.clone().opt("--allow-read", grant).output();
        assert!(output.code != 0 && output.stdout.is_empty(), "{output}");
    }
}

fn no_grant_exposes_an_engines_socket(t: &Fixture) {
    // A stand-in for the engine that this target does not use.
    let variable = if t.target.provider == "docker" { "CONTAINER_HOST" } else { "DOCKER_HOST" };
    let folder = t.mkdir(t.root.join("run"));
    let _listeners = ["engine.sock", "other.sock"].map(|name| UnixListener::bind(folder.join(name)).unwrap());
    let script = format!("cd '{}' && for s in *.sock; do test -S $s && echo $s; done; true", folder.display());
    let look = t.run(script).env(variable, format!("unix://{}/engine.sock", folder.display()));

    assert_eq!(look.clone().unconfined().ok(), "engine.sock\nother.sock\n");
    assert_eq!(look.opt("--allow-write", &folder).ok(), "other.sock\n");
}

fn workspace_in_a_forbidden_path_is_refused(t: &Fixture) {
    for path in [".", "~"] {
        t.run("touch ran").opt("--forbid", path).refused("forbid");
    }
    assert_eq!(t.list("."), [""; 0]);
    t.run("touch ran").opt("--forbid", t.mkdir("../proj")).ok();
}

fn home_as_workspace_hides_the_state(t: &Fixture) {
    t.write("../.local/state/other", "beside");
    t.write("../.local/state/cofferdam/canary", "state");
    t.host("chmod 700 ../.local/state/cofferdam").ok();
    let peek = t.run("cat .local/state/other .local/state/cofferdam/canary").without_env("XDG_STATE_HOME");
    let peek = peek.dir(&t.home).opt("-C", &t.home);
    assert_eq!(peek.clone().unconfined().ok(), "besidestate");
    assert_eq!(peek.fails().stdout, "beside");
}

fn root_on_an_engine_can_manage_packages(t: &Fixture) {
    t.write(".env", "secret");
    t.write(".mcp.json", "{}");
    let in_image = |script: &str| t.exec(script).image("cofferdam-test-busybox");
    let install = "touch /bin/new && chown 12:12 /bin/new";
    t.run(install).image("cofferdam-test-busybox").fails();

    let started = t.sandboxed("start").image("cofferdam-test-busybox").opt("--user", "root").exits(0);
    if t.target.provider == "docker" && t.uid != 0 && !t.target.is_rootless_docker() {
        started.says("root");
    }
    assert_eq!(in_image(&format!("{install} && id -u")).ok(), "0\n");
    // Root may open any file, so its cover is a socket, and the error is another.
    assert_eq!(in_image("cat .env").fails().says("--allow-read .env").stdout, "");
    in_image("echo x > .mcp.json").protected();
}
