//! What a session holds lasts as long as the session, whichever of its sandboxes a command runs in.

use crate::support::{Call, Fixture, eventually};

cases![
    the_images_files_outlast_new_mounts_and_settings[Everywhere, Images],
    a_command_with_its_own_policy_shares_the_images_files[Everywhere, Images],
    a_job_in_a_replaced_sandbox_loses_nothing[Images],
    changes_that_cannot_be_merged_wait_for_another_try[Images],
    jobs_that_new_settings_end_leave_their_files[Images],
    a_copy_keeps_its_home_tmp_and_ignored_files[Everywhere, Synchronised],
    a_filter_finishes_with_its_command[Everywhere, Namespaces, Tool("bash")],
    a_filter_finishes_on_a_terminal[Namespaces, Tool("bash")],
    a_background_job_on_a_pipe_is_not_waited_for[Namespaces, Tool("bash")],
    a_scripts_work_beside_the_project_is_kept[Namespaces],
    a_scripts_work_beside_a_copy_is_kept[Synchronised],
    a_venv_has_its_own_python[NativeLinux, Tool("python3")],
    a_venv_shows_nothing_but_a_python[NativeLinux],
    a_venv_whose_python_the_image_lacks_is_read_only[Images, Tool("python3")],
];

fn as_root(t: &Fixture, script: &str) -> Call {
    t.exec(script).image("cofferdam-test-busybox").opt("--user", "root")
}

fn the_images_files_outlast_new_mounts_and_settings(t: &Fixture) {
    const DESCRIBE: &str = "cd /installed; stat -c '%n %u:%g %a %h %Y' tool other; readlink link; cat tool; ls /bin/wc";
    t.repository(".");
    let install = "mkdir /installed && cd /installed && echo tool >tool && ln tool other && ln -s tool link \
        && chown 12:34 tool && chmod 4750 tool && rm /bin/wc && echo added >>/etc/added";
    as_root(t, install).ok();
    let before = as_root(t, DESCRIBE).fails().stdout;
    assert!(before.starts_with("tool 12:34 4750 2 "), "{before}");
    for change in [
        "git config user.name Other",
        "echo KEY=secret >.env",
        "mkdir .cofferdam && echo \"forbid = ['private']\" >.cofferdam/config.toml",
    ] {
        let container = t.containers(&t.session("default").id);
        t.host(change).ok();
        assert_eq!(as_root(t, DESCRIBE).fails().stdout, before, "{change}");
        as_root(t, "grep added /etc/added").ok();
        let now = t.containers(&t.session("default").id);
        assert!(now.len() == 1 && (now != container || t.target.has_a_copy()), "{change}: {now:?}");
    }
    as_root(t, "cat .env").fails();
    t.stop();
    as_root(t, "test ! -e /installed && ls /bin/wc").ok();
}

fn a_command_with_its_own_policy_shares_the_images_files(t: &Fixture) {
    as_root(t, "mkdir /data && echo earlier | tee /data/kept /data/removed /data/edited").ok();
    let own = |script: &str| as_root(t, script).opt("--allow-domain", "example.test");
    assert_eq!(own("cd /data; cat kept; rm removed; echo later | tee -a edited >new").ok(), "earlier\n");
    assert_eq!(as_root(t, "cd /data; ls; cat edited new").ok(), "edited\nkept\nnew\nearlier\nlater\nlater\n");

    let script = "echo own | tee /data/edited /data/own; touch ready; until [ -e go ]; do sleep 0.1; done";
    let job = own(script).args(["--detach"]).ok();
    t.wait_for_file("ready");
    as_root(t, "echo main | tee /data/edited /data/main").ok();
    t.write("go", "");
    t.cofferdam(["job", "wait", job.trim()]).ok();
    assert_eq!(as_root(t, "cd /data; cat own main edited edited.conflict-1").ok(), "own\nmain\nmain\nown\n");
}

fn a_job_in_a_replaced_sandbox_loses_nothing(t: &Fixture) {
    t.repository(".");
    let script = "echo one >/log; touch ready; until [ -e go ]; do sleep 0.1; done; echo two >>/log";
    let job = as_root(t, script).args(["--detach"]).ok();
    t.wait_for_file("ready");
    t.host("git config user.name Other").ok();
    assert_eq!(as_root(t, "cat /log; echo new >/other").ok(), "one\n");
    t.write("go", "");
    t.cofferdam(["job", "wait", job.trim()]).ok();
    assert_eq!(as_root(t, "cat /log /other").ok(), "one\ntwo\nnew\n");
    let session = t.session("default").id;
    eventually("the old sandbox ends", || t.containers(&session).len() == 1);
}

fn changes_that_cannot_be_merged_wait_for_another_try(t: &Fixture) {
    // Both sandboxes write a file whose name leaves no room for the suffix of a second version.
    let file = format!("/{}", "x".repeat(250));
    as_root(t, "true").ok();
    let script = format!("echo own >{file}; touch ready; until [ -e go ]; do sleep 0.1; done");
    let job = as_root(t, &script).opt("--allow-domain", "example.test").args(["--detach"]).ok();
    t.wait_for_file("ready");
    as_root(t, &format!("echo main >{file}")).ok();
    t.write("go", "");
    t.cofferdam(["job", "wait", job.trim()]).exits(125);
    assert_eq!(as_root(t, &format!("cat {file}; rm {file}")).exits(0).says("tried again").stdout, "main\n");
    assert_eq!(as_root(t, &format!("cat {file}")).exits(0).stdout, "own\n");
}

fn jobs_that_new_settings_end_leave_their_files(t: &Fixture) {
    let job = t.job();
    as_root(t, &format!("echo work >/file; {job} &")).args(["--shell", "main"]).ok();
    t.write(".cofferdam/config.toml", "forbid = ['private']\n");
    assert_eq!(as_root(t, "cat /file").exits(0).says("ended the background jobs").stdout, "work\n");
    let session = t.session("default").id;
    eventually("the old sandbox ends", || t.containers(&session).len() == 1 && !job.is_running());
}

fn a_copy_keeps_its_home_tmp_and_ignored_files(t: &Fixture) {
    const READ: &str = "cat ~/cache/file /tmp/file out/file";
    t.write(".gitignore", "out\n");
    t.repository(".");
    t.exec("mkdir ~/cache out && echo first | tee ~/cache/file /tmp/file out/file && chmod 500 ~/cache").ok();
    let own = |script: &str| t.exec(script).opt("--allow-domain", "example.test");
    assert_eq!(own(READ).ok(), "first\n".repeat(3));
    own("echo second | tee ~/cache/file /tmp/file out/file").ok();
    assert_eq!(t.exec(READ).ok(), "second\n".repeat(3));
    t.exec("cat out/file").opt("--forbid", "out").fails();

    t.write(".cofferdam/config.toml", "forbid = ['private']\n");
    assert_eq!(t.exec(READ).ok(), "second\n".repeat(3));
    assert!(!t.exists("out"));
}

fn a_filter_finishes_with_its_command(t: &Fixture) {
    t.run("echo work > >(sleep 0.5; cat >file)").ok();
    assert_eq!(t.read("file"), "work\n");
    t.script("logged", "exec bash -c 'exec > >(sleep 0.5; tee >(sleep 0.5; cat >log)); echo work; exit 3'");
    assert_eq!(t.run("./logged").exits(3).stdout, "work\n");
    assert_eq!(t.read("log"), "work\n");

    let line = "seq 50000 > >(sort -R | wc -l); (exit 4)";
    assert_eq!(t.exec(line).exits(4).stdout, "50000\n");
    assert_eq!(t.exec(line).args(["--shell", "main"]).exits(4).stdout, "50000\n");
    t.exec("echo begun > >(cat; sleep 1000; true)").times_out_after("begun");
}

fn a_filter_finishes_on_a_terminal(t: &Fixture) {
    t.run("echo work > >(sleep 0.5; cat >file); exit 3").args(["-t"]).exits(3);
    assert_eq!(t.read("file"), "work\n");
    t.run("kill -TERM $$").args(["-t"]).exits(128 + 15);
}

fn a_background_job_on_a_pipe_is_not_waited_for(t: &Fixture) {
    let busy = "while :; do :; done";
    t.run(format!("echo input | ({busy}) & ({busy}) <<<input & ({busy}) > >(cat) &")).ok();
}

fn a_scripts_work_beside_the_project_is_kept(t: &Fixture) {
    t.write("by-name", "cd .. && mkdir one && echo work >one/result");
    t.write("computed", "mkdir \"${PWD%/*}/two\"");
    t.exec("sh by-name").exits(125).says("one was not written");
    t.run("sh computed").exits(125).says("two was not written");
    let listed = t.cofferdam(["quarantine", "list"]).ok();
    assert!(listed.contains("/one") && listed.contains("/two"), "{listed}");

    t.write("private", "mkdir \"$HOME/three\" ~/.four");
    t.exec("sh private").ok();
    t.exec("cd ..; ls -d three .four").ok();
}

fn a_scripts_work_beside_a_copy_is_kept(t: &Fixture) {
    t.write("script", "cd .. && mkdir -p one/deep && echo work >one/deep/result && ln -s deep/result one/link");
    t.run("sh script").exits(125).says("quarantine restore");
    assert!(!t.exists("../one"));
    let listed = t.cofferdam(["quarantine", "list", "--json"]).exits(0).json();
    t.cofferdam(["quarantine", "restore", listed[0]["id"].as_str().unwrap()]).ok();
    assert_eq!(t.read("../one/link"), "work\n");
}

/// Installs a Python in the home folder, off `PATH`, and makes the venv `name` from it.
fn make_venv(t: &Fixture, name: &str) {
    let script = format!(
        "mkdir -p ~/own/bin ~/own/lib && cp -L \"$(command -v python3)\" ~/own/bin/python3 && echo secret >~/own/notes \
         && ln -sf \"$(python3 -c 'import os; print(os.path.dirname(os.__file__))')\" ~/own/lib/ \
         && ~/own/bin/python3 -m venv --without-pip {name}"
    );
    t.host(script).ok();
}

fn a_venv_has_its_own_python(t: &Fixture) {
    t.start();
    make_venv(t, ".venv");
    let prefix = format!("{}\n", t.home.join("own").display());
    assert_eq!(t.exec(".venv/bin/python -c 'import json, sys; print(sys.base_prefix)'").ok(), prefix);
    t.exec("touch .venv/installed").ok();
    t.exec("cat ~/own/notes").fails();

    t.host("rm -r .venv").ok();
    make_venv(t, "--copies service/venv");
    assert_eq!(t.run("service/venv/bin/python -c 'import sys; print(sys.base_prefix)'").ok(), prefix);
}

fn a_venv_shows_nothing_but_a_python(t: &Fixture) {
    t.write(t.home.join("private/bin/python3"), "secret");
    t.write(t.home.join("private/lib/file"), "secret");
    t.write(".venv/pyvenv.cfg", format!("home = {}\n", t.home.join("private/bin").display()));
    let read = || t.run("cat ~/private/lib/file");
    read().fails();
    t.write(t.home.join("private/lib/python3.12/os.py"), "");
    let package = t.write(t.home.join("private/lib/python3.12/site-packages/theirs.py"), "secret");
    assert_eq!(read().ok(), "secret");
    let read_package = || t.run(format!("cat {}", package.display()));
    read_package().fails();
    assert_eq!(read_package().opt("--allow-read", package.parent().unwrap()).ok(), "secret");
}

fn a_venv_whose_python_the_image_lacks_is_read_only(t: &Fixture) {
    make_venv(t, ".venv");
    let replace = || t.run("rm .venv/pyvenv.cfg").image("cofferdam-test-busybox");
    replace().fails();
    assert!(t.exists(".venv/pyvenv.cfg"));
    replace().opt("--allow-write", ".venv").ok();
}
