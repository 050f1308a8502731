//! A session cannot fill a disk, or pass `--disk`.

use crate::as_asked::Disk;
use crate::support::{Call, Fixture, eventually};

cases![
    last_room_of_a_disk_is_kept[NativeLinux, Mounts],
    session_that_does_not_grow_lives_through_a_full_disk[NativeLinux, Mounts],
    limit_counts_every_place[Everywhere, Namespaces],
    limit_counts_the_image[Engine, Images],
    limit_needs_a_sandbox[OneTarget],
];

const MIB: u64 = 1 << 20;

/// Appends to `file` until that fails, or for about half a minute.
fn grow(file: &str) -> String {
    format!("i=0; while [ $i -lt 1500 ] && head -c 262144 /dev/zero >> {file}; do sleep 0.02; i=$((i+1)); done")
}

#[track_caller]
fn expect_out_of_disk(call: Call) {
    assert_eq!(call.json(137)["reason"], "out_of_disk");
}

/// Of 240 MiB, of which 12 are the reserve.
fn nearly_full_disk(t: &Fixture) -> Disk {
    let disk = Disk::small(&t.mkdir("disk"), "240m");
    t.host("head -c 200M /dev/zero > disk/other").ok();
    disk
}

fn last_room_of_a_disk_is_kept(t: &Fixture) {
    let _disk = nearly_full_disk(t);
    expect_out_of_disk(t.exec(grow("disk/log")).args(["--no-track"]));
    let written = t.path("disk/log").metadata().unwrap().len();
    assert!((16 * MIB..36 * MIB).contains(&written), "{written}");
    t.exec("sleep 0.2; rm disk/log; sleep 0.2").args(["--no-track"]).ok();
    t.stop();
}

fn session_that_does_not_grow_lives_through_a_full_disk(t: &Fixture) {
    let _disk = nearly_full_disk(t);
    let output = t.mkdir("disk/out");
    let project = t.mkdir("../small");
    let mut command = t.run("echo ready; read _; echo alive").dir(project).opt("--allow-write", &output).spawn();
    command.expect("ready");
    t.host(format!("({}) 2>/dev/null; true", grow("disk/other"))).ok();
    command.send("\n");
    assert_eq!(command.finish().exited(0).stdout, "ready\nalive\n");
}

fn limit_counts_every_place(t: &Fixture) {
    let limited = |script: &str| t.exec(script).opt("--disk", "8m");
    if t.target.provider == "kubernetes" {
        limited("true").refused("--disk");
        return;
    }
    t.write("old", vec![1; 20 * MIB as usize]);
    limited("head -c 4000000 /dev/zero > small").ok();
    for file in ["large", "~/large", "/tmp/large"] {
        expect_out_of_disk(limited(&format!("{}; touch finished", grow(file))));
        limited(&format!("test ! -e finished && rm {file}")).ok();
    }
    expect_out_of_disk(limited(&format!("exec 3> /tmp/gone; rm /tmp/gone; {}", grow("/dev/fd/3"))));
    expect_out_of_disk(limited("head -c 20000000 /dev/zero > /tmp/quick"));
    limited("rm /tmp/quick").ok();
    limited(&grow("/tmp/log")).args(["--detach"]).ok();
    eventually("the job has ended", || t.cofferdam(["job", "wait", "1"]).output().code == 137);
    t.stop();
    t.run("head -c 20000000 /dev/zero > /tmp/quick").ok();
}

fn limit_counts_the_image(t: &Fixture) {
    let as_root =
        |script: &str| t.run(script).image("cofferdam-test-busybox").opt("--user", "root").opt("--disk", "8m");
    as_root("head -c 1000000 /dev/zero > /small").ok();
    expect_out_of_disk(as_root(&grow("/large")));
}

fn limit_needs_a_sandbox(t: &Fixture) {
    t.run("true").unconfined().opt("--disk", "8m").refused("--disk");
}
