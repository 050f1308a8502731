//! Finding and ending process trees.

use std::collections::HashSet;

use cofferdam_protocol::Usage;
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

pub(crate) fn descendants(root: Pid, spared: &[Pid]) -> Vec<Pid> {
    let mut children_of = child_lookup();
    let mut found = vec![root];
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(children_of(parent).into_iter().filter(|child| !spared.contains(child)));
        next += 1;
    }
    found.split_off(1)
}

/// Each group of `roots` with its descendants, but without the trees of other groups.
pub(crate) fn trees(groups: &[&[Pid]]) -> Vec<Vec<Pid>> {
    let mut children_of = child_lookup();
    let all_roots: HashSet<Pid> = groups.iter().copied().flatten().copied().collect();
    let mut trees = Vec::new();
    for roots in groups {
        let mut found = roots.to_vec();
        let mut next = 0;
        while let Some(&parent) = found.get(next) {
            found.extend(children_of(parent).into_iter().filter(|child| !all_roots.contains(child)));
            next += 1;
        }
        trees.push(found);
    }
    trees
}

pub(crate) fn children(parents: &[Pid]) -> Vec<Pid> {
    parents.iter().copied().flat_map(child_lookup()).collect()
}

/// The children of `parents` that are not among them.
pub(crate) fn other_children_of(parents: &HashSet<Pid>) -> Vec<Pid> {
    let children = parents.iter().copied().flat_map(child_lookup());
    children.filter(|child| !parents.contains(child)).collect()
}

/// Asks every process below `root` to end. Keepers block the signal, and end with their last child.
pub(crate) fn terminate_below(root: Pid) {
    for pid in descendants(root, &[]) {
        let _ = kill_process(pid, Signal::TERM);
        // A stopped process would not act on it.
        let _ = kill_process(pid, Signal::CONT);
    }
}

/// What the processes below `root` use, with the time of those that have ended. None without Linux's `/proc`.
pub(crate) fn usage(root: Pid) -> Option<Usage> {
    let mut usage = usage_of(&descendants(root, &[]))?;
    usage.cpu_ms += usage_of(&[root])?.cpu_ms;
    Some(usage)
}

pub(crate) fn usage_of(processes: &[Pid]) -> Option<Usage> {
    /// The kernel always counts these times in hundredths of a second.
    const TICK_MS: u64 = 10;
    if !cfg!(target_os = "linux") {
        return None;
    }
    let mut usage = Usage::default();
    for pid in processes {
        let read = |name| std::fs::read(format!("/proc/{}/{name}", pid.as_raw_pid())).unwrap_or_default();
        let stat = read("stat");
        let status = read("status");
        let stat = String::from_utf8_lossy(stat.rsplit(|&byte| byte == b')').next()?);
        // User and system time, of the process and of the children that it has waited for.
        let times = stat.split_whitespace().skip(11).take(4);
        let ticks: u64 = times.filter_map(|time| time.parse::<u64>().ok()).sum();
        usage.cpu_ms += TICK_MS * ticks;
        let number = |file: &[u8], name: &str| {
            let text = String::from_utf8_lossy(file);
            let found = text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok());
            found.unwrap_or(0u64)
        };
        usage.memory += number(&status, "VmRSS:") << 10;
        usage.peak_memory_bytes = usage.peak_memory_bytes.max(number(&status, "VmHWM:") << 10);
        usage.written_bytes += number(&read("io"), "write_bytes:");
    }
    Some(usage)
}

#[cfg(target_os = "macos")]
fn child_lookup() -> impl FnMut(Pid) -> Vec<Pid> {
    crate::sys::children
}

#[cfg(target_os = "linux")]
fn child_lookup() -> impl FnMut(Pid) -> Vec<Pid> {
    let mut children = std::collections::HashMap::<Pid, Vec<Pid>>::new();
    for entry in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Some(pid) = entry.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?)) else { continue };
        let Ok(stat) = std::fs::read(entry.path().join("stat")) else { continue };
        if let Some(parent) = parent_in(&stat) {
            children.entry(parent).or_default().push(pid);
        }
    }
    move |parent| children.remove(&parent).unwrap_or_default()
}

/// The parent in a `/proc/PID/stat` line. The name before it may hold any bytes, brackets included.
#[cfg(target_os = "linux")]
pub(crate) fn parent_in(stat: &[u8]) -> Option<Pid> {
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
