//! Finding and ending process trees.

use std::collections::HashSet;

use rustix::process::{Pid, Signal, kill_process};

/// Kills every process below `root`, except the trees of those in `spared`.
pub(crate) fn kill_below(root: Pid, spared: &[Pid]) {
    // Stop them all first: a process that is only killed may have forked since it was listed.
    let mut stopped = HashSet::new();
    loop {
        let before = stopped.len();
        for pid in descendants(root, spared) {
            if stopped.insert(pid) {
                let _ = kill_process(pid, Signal::STOP);
            }
        }
        if stopped.len() == before {
            break;
        }
    }
    for pid in stopped {
        let _ = kill_process(pid, Signal::KILL);
    }
}

fn descendants(root: Pid, spared: &[Pid]) -> Vec<Pid> {
    let mut children_of = family();
    let mut found = vec![root];
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(children_of(parent).into_iter().filter(|child| !spared.contains(child)));
        next += 1;
    }
    found.split_off(1)
}

#[cfg(target_os = "macos")]
fn family() -> impl FnMut(Pid) -> Vec<Pid> {
    crate::sys::children
}

#[cfg(target_os = "linux")]
fn family() -> impl FnMut(Pid) -> Vec<Pid> {
    let mut children = std::collections::HashMap::<Pid, Vec<Pid>>::new();
    for entry in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
        let pid = entry.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?));
        let parent = pid.and_then(|_| parent_in(&std::fs::read(entry.path().join("stat")).ok()?));
        if let Some((pid, parent)) = pid.zip(parent) {
            children.entry(parent).or_default().push(pid);
        }
    }
    move |parent| children.remove(&parent).unwrap_or_default()
}

/// The parent in a `/proc/PID/stat` line. The name before it may hold any bytes, brackets included.
#[cfg(target_os = "linux")]
fn parent_in(stat: &[u8]) -> Option<Pid> {
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    Pid::from_raw(str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?.parse().ok()?)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_process_cannot_hide_behind_its_name() {
        assert_eq!(parent_in(b"9 (a) S 1 \xff) R 7 9 9"), Pid::from_raw(7));
    }
}
