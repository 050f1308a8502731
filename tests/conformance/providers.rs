//! The native providers, falling back to them, and what every Linux provider takes from a command.

use crate::support::Fixture;

cases![
    os_and_auto_prefer_the_built_in_provider_if_it_starts[Provider("bwrap")],
    fallback_is_asked_for_and_announced[Provider("bwrap")],
    without_namespaces_nothing_runs[NativeLinux, Unprivileged],
    a_failed_start_names_its_step_and_a_remedy_that_fits[Provider("linux")],
    bubblewraps_own_limits_are_named[Provider("bwrap")],
    none_refuses_what_it_cannot_enforce[Provider("linux")],
    commands_have_no_privileges[Everywhere, Namespaces],
    nested_user_namespaces_are_refused[NativeLinux],
    root_cannot_change_the_kernel_or_devices[NativeLinux, Root],
];

const WHICH: &str = "printf %s $SANDBOX";

fn os_and_auto_prefer_the_built_in_provider_if_it_starts(t: &Fixture) {
    let broken = t.mkdir(t.root.join("broken"));
    t.symlink("/bin/false", broken.join("bwrap"));
    let path = format!("{}:/usr/bin:/bin", broken.display());
    // The built-in one takes a descriptor for each mount.
    (0..200).for_each(|number| drop(t.write(format!("locks/{number}.lock"), "")));
    for choice in ["os", "auto"] {
        let which = || t.run(WHICH).opt("--provider", choice);
        assert_eq!([which().ok(), which().env("PATH", &path).ok()], ["linux"; 2]);
        assert_eq!(which().opt("--protect", "locks/*.lock").through(["prlimit", "--nofile=150"]).ok(), "bwrap");
    }
    t.run(WHICH).env("PATH", &path).refused("bwrap");
}

fn fallback_is_asked_for_and_announced(t: &Fixture) {
    let dead = format!("unix://{}", t.root.join("engine.sock").display());
    let call = || t.run(WHICH).opt("--provider", "docker").image("some-image").env("DOCKER_HOST", &dead);
    call().refused("engine.sock");
    assert_eq!(call().opt("--fallback", "os").exits(0).says("fell back to linux").stdout, "linux");
}

fn without_namespaces_nothing_runs(t: &Fixture) {
    // The setting belongs to the user namespace that the case makes, not to the machine.
    let allowing = |count: u32| {
        let script = format!(r#"echo {count} >/proc/sys/user/max_user_namespaces && exec "$@""#);
        let inner = ["setpriv", "--inh-caps=-all", "--ambient-caps=-all", "--"];
        let outer = ["unshare", "--map-current-user", "--keep-caps", "sh", "-c", &script, "sh"];
        // The account is changed first, by the words that the fixture has put in front.
        let call = t.run("touch ran").command();
        let words: Vec<_> = [call.get_program()].into_iter().chain(call.get_args()).collect();
        let own = words.iter().skip_while(|word| !word.to_string_lossy().ends_with("/cofferdam"));
        t.host(r#"exec "$@""#)
            .args(["sh"])
            .args(outer)
            .args(inner)
            .args(own)
            .env("COFFERDAM_SANDBOX", t.target.provider)
    };
    allowing(0).refused("user.max_user_namespaces");
    assert!(!t.exists("ran"));
    allowing(100).ok();
    assert!(t.exists("ran"));
}

fn a_failed_start_names_its_step_and_a_remedy_that_fits(t: &Fixture) {
    // Each mount takes a descriptor for a moment. The names have words that other failures have.
    (0..200).for_each(|number| drop(t.write(format!("proc-namespace/{number}.lock"), "")));
    let call = |files: &str| t.run("true").opt("--protect", "proc-namespace/*.lock").through(["prlimit", files]);
    call("--nofile=1000").ok();
    let output = call("--nofile=150").refused("cannot open").says("proc-namespace").says("Too many open files");
    output.says("remedy: fix what the message names");
}

fn bubblewraps_own_limits_are_named(t: &Fixture) {
    let path = format!("{}:/usr/bin:/bin", t.root.join("bin").display());
    for (version, remedy) in [("0.5.0", "install bubblewrap 0.6"), ("0.10.0", "fix what the message names")] {
        t.script(t.root.join("bin/bwrap"), &format!(r#"[ "$1" = --version ] && echo bubblewrap {version}"#));
        t.run("true").env("PATH", &path).refused(remedy);
    }
    let keys = t.root.join("keys");
    let grant =
        |call: crate::support::Call, number: u32| call.opt("--allow-read", t.write(keys.join(number.to_string()), ""));
    (0..3000).fold(t.run("true"), grant).refused("bubblewrap takes about 3,000");
    t.run("true").opt("--allow-read", &keys).ok();
}

fn none_refuses_what_it_cannot_enforce(t: &Fixture) {
    for (flag, value) in
        [("--memory", "1g"), ("--cpus", "1"), ("--pids", "99"), ("--network", "none"), ("--user", "root")]
    {
        t.run("touch ran").unconfined().opt(flag, value).refused(flag);
    }
    assert!(!t.exists("ran"));
    t.run("touch ran").unconfined().opt("--network", "host").ok();
}

fn commands_have_no_privileges(t: &Fixture) {
    let status = t.run("cat /proc/self/status").ok();
    let field = |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim();
    for set in ["CapInh:", "CapPrm:", "CapEff:", "CapAmb:"] {
        assert_eq!(u64::from_str_radix(field(set), 16), Ok(0), "{set}");
    }
    assert_eq!((field("NoNewPrivs:"), field("Seccomp:")), ("1", "2"));
}

fn nested_user_namespaces_are_refused(t: &Fixture) {
    t.run("unshare --user true").unconfined().ok();
    assert!(t.run("unshare --user true").fails().stderr.contains("not permitted"));
}

fn root_cannot_change_the_kernel_or_devices(t: &Fixture) {
    // Neither would change anything if it got through.
    for script in ["test -w /proc/sys/kernel/core_pattern", "chmod --reference=/dev/full /dev/full"] {
        t.run(script).unconfined().ok();
        t.run(script).fails();
    }
    assert_eq!(t.run("echo gone >/dev/null && head -c 3 /dev/zero").ok(), "\0\0\0");
}
