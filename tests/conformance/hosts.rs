//! Machines unlike the one that runs the suite: containers, gVisor, systemd with cgroup v2, and AppArmor.

use crate::support::{Call, Fixture, PATH, WebServer};

cases![
    a_container_is_named_with_what_it_needs[Provider("docker"), Root, Images],
    auto_shows_every_cause[OneTarget, Namespaces],
    bubblewrap_without_capabilities_keeps_the_proxy[Provider("bwrap"), Unprivileged, Tool("curl"), Tool("python3")],
    gvisor_is_refused_where_it_empties_protected_files[Gvisor],
    gvisor_has_its_limits_on_the_host[Gvisor],
    setup_needs_root_and_consent[OneTarget],
    limits_hold_without_systemd_and_in_an_odd_folder[TestMachine, Provider("linux"), Root],
    setup_gives_namespaces_to_the_launcher_alone[TestMachine, Provider("linux"), Root],
    setup_delegates_a_missing_controller[TestMachine, Provider("linux"), Root],
];

fn a_container_is_named_with_what_it_needs(t: &Fixture) {
    let inside = |options: &[&str]| {
        let mut call = t.engine(["run", "--rm", "--network", "none", "--user", "1000:1000", "--env", "HOME=/home/me"]);
        call = call.opt("--tmpfs", "/home/me:exec,mode=777").opt("--tmpfs", "/project:mode=777").opt("--tmpfs", "/tmp");
        for path in ["/usr", "/lib", "/lib64"].into_iter().filter(|path| t.exists(path)) {
            call = call.opt("--volume", format!("{path}:{path}:ro"));
        }
        call = call.opt("--volume", format!("{}:/cofferdam:ro", t.binary().display())).args(options);
        call.args(["cofferdam-test-busybox", "/cofferdam", "run", "-C", "/project", "-c", "echo in $SANDBOX"])
    };
    let refusal = inside(&[]).refused("this is a container").stderr;
    let remedy = refusal.lines().last().unwrap();
    let options: Vec<_> = remedy.split('`').skip(1).step_by(2).flat_map(str::split_whitespace).collect();
    assert_eq!(inside(&options).ok(), "in linux\n");
    // Neither of the first two is enough by itself.
    inside(&options[2..]).exits(125);
    inside(&[&options[..2], &options[4..]].concat()).exits(125);
}

fn auto_shows_every_cause(t: &Fixture) {
    let without_namespaces = "echo 0 >/proc/sys/user/max_pid_namespaces && exec \"$@\"";
    let line = shell_words::join([
        "unshare",
        "-r",
        "sh",
        "-c",
        without_namespaces,
        "sh",
        t.binary().to_str().unwrap(),
        "run",
        "true",
    ]);
    let output = t.host(line).env("DOCKER_HOST", "unix:///no/engine").refused("the linux sandbox did not start");
    let error = output.stderr.split_once("cofferdam: trying a container engine, since").unwrap().1;
    assert!(
        ["max_user_namespaces", "the bwrap sandbox", "/no/engine"].iter().all(|cause| error.contains(cause)),
        "{output}"
    );
}

fn bubblewrap_without_capabilities_keeps_the_proxy(t: &Fixture) {
    // As under Ubuntu's AppArmor profile.
    let strip = r#"[ "$1" = --args ] && fd=$2 && shift 2 && set -- --args "$fd" --cap-drop ALL "$@""#;
    t.script(t.root.join("bin/bwrap"), &format!("{strip}\nexec /usr/bin/bwrap \"$@\""));
    let server = WebServer::start("hello");
    let fetch = |options: &str| {
        let call =
            t.run(format!("curl -fsS {options} http://site.test:{}/", server.port)).loopback_names(&["site.test"]);
        call.opt("--allow-domain", format!("site.test:{}", server.port))
    };
    let stripped = |call: Call| call.env("PATH", format!("{}:{PATH}", t.root.join("bin").display()));

    stripped(fetch("")).exits(0).says("no DNS");
    stripped(fetch("--noproxy '*'")).fails();
    assert_eq!(fetch("--noproxy '*'").exits(0).stderr, "");
}

fn gvisor_is_refused_where_it_empties_protected_files(t: &Fixture) {
    t.write(".mcp.json", "{}");
    t.run(": >.mcp.json")
        .env("SANDBOX_FLAGS", "--runtime runsc-direct")
        .refused("empty a file")
        .says("--directfs=false");
    t.run(": >.mcp.json").protected();
    assert_eq!(t.read(".mcp.json"), "{}");
}

fn gvisor_has_its_limits_on_the_host(t: &Fixture) {
    let hog = || t.run("dd if=/dev/zero of=/dev/null bs=400M count=1");
    hog().ok();
    assert_ne!(hog().opt("--memory", "200m").output().code, 0);
    t.run("true").opt("--memory", "200m").opt("--cpus", "1").ok();
}

fn setup_needs_root_and_consent(t: &Fixture) {
    t.cofferdam(["setup", "--remove"]).refused("only root").says("sudo /");
    let output = t.cofferdam(["setup"]).output();
    assert!(
        output.stdout.contains("nothing to install") || output.stderr.contains("no terminal to ask on"),
        "{output}"
    );
}

fn limits_hold_without_systemd_and_in_an_odd_folder(t: &Fixture) {
    let limited = || t.run("cat /sys/fs/cgroup/memory.max").opt("--memory", "64m");
    assert_eq!(limited().env("XDG_STATE_HOME", t.mkdir(t.root.join("a=b"))).ok(), "67108864\n");
    let hidden = ["unshare", "--mount", "sh", "-c", "mount -t tmpfs none /run/systemd && exec \"$@\"", "sh"];
    assert_eq!(limited().through(hidden).ok(), "67108864\n");
    let capped = ["systemd-run", "--scope", "--quiet", "--property=MemoryMax=1G"];
    limited().through(hidden).through(capped).refused("has a memory.max");
    let in_service = format!(
        "systemd-run --quiet --pipe --same-dir {} run --provider linux cat /proc/self/cgroup",
        t.binary().display()
    );
    assert!(t.host(in_service).ok().ends_with(".service\n"));
}

/// A line, as the machine's ordinary user in a project of theirs.
fn as_user(t: &Fixture, line: &str) -> Call {
    let line = format!("cd $(mktemp -d /var/tmp/project.XXXX) && {line}");
    t.host(shell_words::join([
        "runuser",
        "-u",
        "dev",
        "--",
        "env",
        "-u",
        "XDG_STATE_HOME",
        "HOME=/home/dev",
        "sh",
        "-c",
        &line,
    ]))
}

fn setup_gives_namespaces_to_the_launcher_alone(t: &Fixture) {
    // Debian's kernel lacks Ubuntu's switch. This is what that does to a program without a profile.
    let profile = "profile restricted flags=(attach_disconnected) { deny capability, network, unix, signal, ptrace, mount, umount, \
                   pivot_root, /{,**} rwlkm, /** pix, }";
    t.host("apparmor_parser --replace").stdin(profile).ok();
    let restricted = |line: &str| as_user(t, &format!("aa-exec -p restricted -- {line}"));
    let run =
        || restricted(&format!("{} run --provider linux -c 'echo $SANDBOX; git init -q .'", t.binary().display()));
    run().refused("AppArmor profile restricted").says(" setup`");

    let others = t.write(t.root.join("others/guest-file"), "");
    t.mkdir("/usr/local/libexec");
    let link = t.symlink(t.root.join("others"), "/usr/local/libexec/cofferdam");
    ["--yes", "--remove"].into_iter().for_each(|flag| drop(t.cofferdam(["setup", flag]).exits(125).says("is a link")));
    assert!(others.exists() && !t.exists("/etc/apparmor.d/cofferdam"));
    std::fs::remove_file(link).unwrap();

    let shown = t.cofferdam(["setup", "--yes"]).ok();
    assert!(shown.contains(
        &t.read("/etc/apparmor.d/cofferdam").lines().map(|line| format!("    {line}\n")).collect::<String>()
    ));
    assert_eq!(run().ok(), "linux\n");
    let own_namespace = "unshare --map-root-user --net ip link set lo up";
    restricted(&format!("/usr/local/libexec/cofferdam/guest-* detach {own_namespace}")).fails();
    as_user(t, own_namespace).ok();

    t.cofferdam(["setup", "--remove"]).ok();
    run().exits(125);
    t.host("! ls /etc/apparmor.d/cofferdam && ! ls /usr/local/libexec/cofferdam && ! aa-status | grep cofferdam").ok();
}

fn setup_delegates_a_missing_controller(t: &Fixture) {
    // As before systemd 252.
    let old =
        t.write("/run/systemd/system/user@.service.d/00-old.conf", "[Service]\nDelegate=\nDelegate=memory pids\n");
    let restart = "systemctl daemon-reload && systemctl restart user@$(id -u dev).service";
    t.host(restart).ok();
    let limited = || as_user(t, &format!("{} run --provider linux --memory 64m --cpus 1 true", t.binary().display()));
    limited().refused("cannot enforce --cpus").says("setup --delegate");

    t.cofferdam(["setup", "--delegate"]).ok();
    t.host(restart).ok();
    limited().ok();
    std::fs::remove_file(old).unwrap();
    t.host("systemctl stop user@$(id -u dev).service").ok();
    assert!(t.cofferdam(["setup", "--remove"]).ok().contains("removed cgroup"));
}
