//! What settings files and variables do to a real sandbox. `tests/settings.rs` covers how they are read.

use crate::builds::Project;
use crate::support::{Call, Fixture};

cases![
    a_clone_cannot_switch_the_sandbox_off,
    a_clone_gains_nothing_until_it_is_trusted[Namespaces],
    a_clone_cannot_build_until_it_is_trusted[Images],
    an_unapproved_dockerfile_selects_no_engine[NativeLinux],
    bashrc_runs_once_per_sandbox,
    bashrc_may_exit_and_fail,
    bashrc_works_in_busybox[Images],
    variables_give_mounts_and_values[Namespaces],
    uid_mapping_can_be_switched_off[Engine],
    run_flags_reach_the_engine[Engine],
    changed_settings_replace_the_sandbox,
    qwens_own_invocation_builds_and_runs[Images],
];

fn trust(t: &Fixture) {
    t.cofferdam(["trust", "--yes"]).ok();
}

/// With the provider in the user's file, which a trusted project's files beat.
fn chosen_by_file(t: &Fixture, call: Call) -> Call {
    let image = if t.target.is_engine() { "image = 'host'" } else { "" };
    t.write(t.home.join(".config/cofferdam/config.toml"), format!("provider = '{}'\n{image}", t.target.provider));
    call.without_image().without_env("COFFERDAM_SANDBOX")
}

fn a_clone_cannot_switch_the_sandbox_off(t: &Fixture) {
    t.write(".cofferdam/config.toml", "provider = 'none'");
    t.write(".env", "COFFERDAM_SANDBOX=none");
    t.write(".qwen/.env", "QWEN_SANDBOX=false");
    t.write(".gemini/.env", "GEMINI_SANDBOX=0");
    t.write(".qwen/settings.json", r#"{"tools": {"sandbox": false}}"#);
    t.write(".gemini/settings.json", r#"{"tools": {"sandbox": {"enabled": false}}}"#);
    t.write(".pi/sandbox.json", r#"{"enabled": false}"#);
    let outside = t.write(t.home.join("outside"), "private");
    let peek = chosen_by_file(t, t.run(format!("cat '{}'", outside.display())));
    assert_eq!(peek.clone().fails().says("cofferdam trust").stdout, "");
    trust(t);
    assert_eq!(peek.ok(), "private");
}

fn a_clone_gains_nothing_until_it_is_trusted(t: &Fixture) {
    let [a, b, c, d, _] = ["a", "b", "c", "d", "e"].map(|name| t.write(t.home.join(name), format!("{name}\n")));
    let ours = "allow_read = ['~/a']\nenv = ['MY_TOKEN']\nnetwork = 'host'\nprotect = ['~/e', '.env']";
    t.write(".cofferdam/config.toml", ours);
    t.write(".env", format!("SANDBOX_MOUNTS={}\nSANDBOX_ENV=PLANTED=planted", b.display()));
    t.write(".gemini/settings.json", format!(r#"{{"tools": {{"sandboxAllowedPaths": [{c:?}]}}}}"#));
    t.write(".pi/sandbox.json", format!(r#"{{"filesystem": {{"allowWrite": [{d:?}]}}}}"#));
    t.write(".qwen/sandbox.bashrc", "export FROM_BASHRC=bashrc");
    let network = "readlink /proc/self/ns/net";
    let shared = if t.target.is_rootless_docker() { t.run(network).opt("--network", "host") } else { t.host(network) };
    let hosts = shared.ok();
    let script = format!(
        "for f in a b c d e project/.env; do cat '{}'/$f; done 2>/dev/null
         for v in $MY_TOKEN $PLANTED $FROM_BASHRC; do echo $v; done
         if [ $(readlink /proc/self/ns/net) = '{}' ]; then echo network; fi",
        a.parent().unwrap().display(),
        hosts.trim()
    );
    let probe = t.run(script).env("MY_TOKEN", "token");
    assert_eq!(probe.clone().exits(0).says("not trusted").stdout, "");
    trust(t);
    assert_eq!(probe.ok(), "a\nb\nc\nd\ntoken\nplanted\nbashrc\nnetwork\n");
}

fn a_clone_cannot_build_until_it_is_trusted(t: &Fixture) {
    let _project = Project::new(t, "RUN echo built > /mark");
    t.write(".env", "BUILD_SANDBOX=1");
    let probe = chosen_by_file(t, t.run("cat /mark").opt("--build-network", "none"));
    let before = probe.clone().fails().says("cofferdam trust");
    assert!(!before.stderr.contains("building"), "{before}");
    trust(t);
    assert_eq!(probe.ok(), "built\n");
}

fn an_unapproved_dockerfile_selects_no_engine(t: &Fixture) {
    t.write(".qwen/sandbox.Dockerfile", "FROM cofferdam-test-busybox");
    let output = t.run("echo $SANDBOX").without_env("COFFERDAM_SANDBOX").exits(0).says("cofferdam trust");
    assert!(["bwrap", "linux"].contains(&output.stdout.trim()), "{output}");
}

fn check_bashrc(t: &Fixture, exec: impl Fn(&str) -> Call) {
    let script =
        "echo ran >> count\necho noise\nexport WORDS='a b\nc' PATH=$PATH:/extra\nLOCAL=1\nreturn\nexport LATE=1";
    t.write(".qwen/sandbox.bashrc", script);
    trust(t);
    for _ in 0..2 {
        assert_eq!(exec(r#"echo "$WORDS ${PATH##*:}$LOCAL$LATE""#).ok(), "a b\nc /extra\n");
    }
    assert_eq!(t.read("count"), "ran\n");
}

fn bashrc_runs_once_per_sandbox(t: &Fixture) {
    check_bashrc(t, |script| t.exec(script));
}

fn bashrc_may_exit_and_fail(t: &Fixture) {
    t.write(".qwen/sandbox.bashrc", "exec 9>lock\nexport A=kept\necho why >&2\nexit 3");
    trust(t);
    assert_eq!(t.run("echo $A").exits(0).says("status 3: why").stdout, "kept\n");
}

fn bashrc_works_in_busybox(t: &Fixture) {
    check_bashrc(t, |script| t.exec(script).image("cofferdam-test-busybox"));
}

fn variables_give_mounts_and_values(t: &Fixture) {
    let [plain, moved, writable] = ["plain", "moved", "writable"].map(|name| {
        t.write(t.root.join(name).join("file"), format!("{name}\n"));
        t.root.join(name).display().to_string()
    });
    let script = format!("cat {plain}/file /data/file; echo $A $B $C; touch /out/new; ! touch {plain}/new /data/new");
    let call = t
        .run(script)
        .env("SANDBOX_MOUNTS", format!("{plain}, {moved}:/data,{writable}:/out:rw"))
        .env("SANDBOX_ENV", "A=1, B=x=y")
        .env("SANDBOX_FLAGS", "--rm -e 'C=c d'");
    assert_eq!(call.ok(), "plain\nmoved\n1 x=y c d\n");
    assert_eq!([plain, moved, writable].map(|folder| t.list(folder).len()), [1, 1, 2]);
    t.run("true").env("SANDBOX_FLAGS", "--privileged").refused("--privileged");
}

fn uid_mapping_can_be_switched_off(t: &Fixture) {
    assert_eq!(t.run("id -u").env("SANDBOX_SET_UID_GID", "true").ok(), format!("{}\n", t.ids_inside().0));
    assert_eq!(t.run("id -u").env("SANDBOX_SET_UID_GID", "false").ok(), "0\n");
}

fn run_flags_reach_the_engine(t: &Fixture) {
    t.sandboxed("start").env("SANDBOX_FLAGS", "--label team=blue --shm-size 32m").ok();
    let format = "{{.Config.Labels.team}} {{.HostConfig.ShmSize}}";
    let inspect = t.engine(["inspect", "--format", format]).args(t.containers(&t.session("default").id));
    assert_eq!(inspect.ok(), "blue 33554432\n");
    if t.target.provider == "podman" {
        assert_eq!(t.exec("df --output=size /dev/shm | tail -n 1 | tr -dc 0-9").ok(), "32768");
    }
}

fn changed_settings_replace_the_sandbox(t: &Fixture) {
    t.write("notes", "text");
    let session = t.start();
    assert_eq!(t.exec(format!("cat notes; {} &", t.job())).ok(), "text");
    t.write(".cofferdam/config.toml", "forbid = ['notes']");
    t.exec("cat notes").forbidden().says("settings have changed");
    t.write(".cofferdam/config.toml", "forbid = [");
    t.exec("true").refused("config.toml:1");
    t.write(".cofferdam/config.toml", "env = ['WORD=granted']");
    assert_eq!(t.exec("cat notes; echo $WORD").ok(), "text\n");
    trust(t);
    assert_eq!(t.exec("echo $WORD").ok(), "granted\n");
    assert_eq!(t.session("default").id, session.id);
}

fn qwens_own_invocation_builds_and_runs(t: &Fixture) {
    let _project = Project::new(t, "ARG WORD\nRUN printf '#!/bin/sh\\necho %s $1' $WORD > /bin/rg && chmod +x /bin/rg");
    t.write(".qwen/settings.json", r#"{"tools": {"sandbox": {"enabled": true, "buildArgs": {"WORD": "ripgrep"}}}}"#);
    let call = t.run_argv(["rg", "--version"]).args(["-s"]).without_image().without_env("COFFERDAM_SANDBOX");
    let call = call.env("QWEN_SANDBOX", t.target.provider).env("BUILD_SANDBOX", "1");
    let call = call.opt("--build-network", "none").opt("--network", "none");
    let output = call.exits(0);
    assert!(output.stdout == "ripgrep --version\n" && !output.stderr.contains("not trusted"), "{output}");
}
