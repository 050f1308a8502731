//! What recording costs: with packages, in a cold run, with large ignored files, and with many writes at once.

use std::path::PathBuf;

use cofferdam::{Command, FileCall, GlobalSandboxOptions, Session};

use crate::support::Fixture;
use crate::{LINUX, Live, Measure, Setting, Side, checkout, peer, side, timed};

#[rustfmt::skip]
pub const MEASURES: &[Measure] = &[
    Measure { name: "journal, warm exec, 100,000 files in node_modules", peer: "none there", needs: &[LINUX], rounds: 501, prepare: packages },
    Measure { name: "journal, what it adds to a cold run, 2,000 files",   peer: "git status", needs: &[LINUX], rounds: 101, prepare: |s| cold_run(s, 2_000) },
    Measure { name: "journal, what it adds to a cold run, 100,000 files", peer: "git status", needs: &[LINUX], rounds: 21, prepare: |s| cold_run(s, 100_000) },
    Measure { name: "journal, first run, 10 ignored files of 400 MiB", peer: "of 100 MiB", needs: &[LINUX], rounds: 11, prepare: large_files },
    Measure { name: "journal, 1,000 writes at once", peer: "250", needs: &[LINUX], rounds: 5, prepare: concurrent_writes },
];

fn packages(Setting { t, empty, .. }: &Setting) -> Option<[Side; 2]> {
    for number in 0..100_000 {
        t.write(format!("node_modules/p{}/lib/{number}.js", number / 50), "");
    }
    // Packages that have just been installed are looked at for some seconds more.
    std::thread::sleep(std::time::Duration::from_secs(6));
    Some([t, empty].map(|t| {
        t.write(".gitignore", "node_modules\n");
        checkout(t, 100);
        side(t.exec_argv(["true"]))
    }))
}

fn cold_run(Setting { t, .. }: &Setting, files: usize) -> Option<[Side; 2]> {
    checkout(t, files);
    let [mut recorded, mut unrecorded] =
        ["--track", "--no-track"].map(|flag| side(t.sandboxed("run").args([flag, "--", "true"])));
    Some([Box::new(move || recorded().saturating_sub(unrecorded())), peer(t, &["git", "status"])?])
}

fn large_files(Setting { t, empty, .. }: &Setting) -> Option<[Side; 2]> {
    Some([(t, 400), (empty, 100)].map(|(t, size)| {
        t.write(".gitignore", "*.bin\n");
        checkout(t, 100);
        t.host(format!("for n in $(seq 10); do head -c {size}M /dev/zero > $n.bin; done")).ok();
        let [mut clear, mut run] = [t.cofferdam(["changes", "--clear"]), t.run_argv(["true"])].map(side);
        Box::new(move || {
            clear();
            run()
        }) as Side
    }))
}

fn concurrent_writes(Setting { t, empty, .. }: &Setting) -> Option<[Side; 2]> {
    Some([writes(t, 1000)?, writes(empty, 250)?])
}

async fn write(session: &Session, file: PathBuf) {
    let mut execution = session.spawn(Command::file(FileCall::Write(1), file)).await.expect("start a write");
    execution.stdin().expect("its input").write(b"x").await.expect("send the content");
    assert!(execution.wait().await.expect("end a write").success());
}

fn writes(t: &Fixture, count: usize) -> Option<Side> {
    let model = t.cofferdam(["run"]).command();
    let variables = model.get_envs().filter_map(|(name, value)| Some((name, value?)));
    let options = GlobalSandboxOptions::new(&t.project).variables(variables).with_settings().image("host").track(true);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
    let live = Live { session: Some(runtime.block_on(Session::start(options)).expect("start a session")), runtime };
    let project = t.project.clone();
    let mut round = 0;
    Some(timed(move || {
        round += 1;
        let session = live.session.as_ref().expect("a live session");
        let files = (0..count).map(|number| project.join(format!("{round}-{number}")));
        let writes = files.map(|file| write(session, file));
        live.runtime.block_on(futures::future::join_all(writes));
    }))
}
