//! For how long a running command can read a secret that the user has just saved.

use std::time::{Duration, SystemTime};

use crate::{Measure, Setting, Side, TRUE, checkout, peer};

#[rustfmt::skip]
pub const MEASURES: &[Measure] = &[
    Measure { name: "window after a save, 2,000 files",   peer: "bare spawn", needs: &[], rounds: 21, prepare: |s| window(s, 2_000, ".env") },
    Measure { name: "window after a save, 100,000 files", peer: "bare spawn", needs: &[], rounds: 21, prepare: |s| window(s, 100_000, ".env") },
    Measure { name: "window of a new secret, 100,000 files", peer: "bare spawn", needs: &[], rounds: 21, prepare: |s| window(s, 100_000, "3/3/$round.env") },
];

/// Long enough for the cover, or for the pause that comes before it.
const SETTLING: Duration = Duration::from_millis(300);

fn window(Setting { t, .. }: &Setting, files: usize, file: &'static str) -> Option<[Side; 2]> {
    checkout(t, files);
    t.write(".env", "A=1");
    let spawn = peer(t, &[TRUE])?;
    let project = t.project.clone();
    let call = t.exec(spinner(file));
    let mut round = 0;
    let ours = move || {
        round += 1;
        let mut command = call.clone().opt("--env", format!("round={round}")).spawn();
        command.expect("ready");
        std::thread::sleep(SETTLING);
        let saving = project.with_file_name("saving");
        std::fs::write(&saving, "A=2").expect("write the new version");
        let saved = SystemTime::UNIX_EPOCH.elapsed().expect("read the clock");
        std::fs::rename(saving, project.join(file.replace("$round", &round.to_string()))).expect("save it");
        std::thread::sleep(SETTLING);
        std::fs::write(project.join("done"), "").expect("end the command");
        let output = command.finish().exited(0).stdout;
        let last_read: f64 = output.lines().last().and_then(|line| line.parse().ok()).expect("a time");
        Duration::from_secs_f64(last_read).saturating_sub(saved)
    };
    Some([Box::new(ours), spawn])
}

/// Prints when it last found `file` uncovered.
fn spinner(file: &str) -> String {
    format!("last=0; echo ready; until [ -e done ]; do [ -s {file} ] && last=$EPOCHREALTIME; done; rm done; echo $last")
}
