//! Limits as the kernel's control groups spell them. The host writes them, and the guest checks them.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use cofferdam_os::mountinfo;
use cofferdam_os::portable::OsStrExt;
use serde::{Deserialize, Serialize};

/// The microseconds over which processor time is counted.
pub const CPU_PERIOD: u64 = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Limit {
    /// Bytes, with no swap.
    Memory(u64),
    /// Microseconds in each [`CPU_PERIOD`].
    Cpu(u64),
    /// Processes and threads.
    Pids(u64),
}

impl Limit {
    pub fn controller(self) -> &'static str {
        match self {
            Self::Memory(_) => "memory",
            Self::Cpu(_) => "cpu",
            Self::Pids(_) => "pids",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    V1,
    V2,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub folder: PathBuf,
    pub version: Version,
}

impl Group {
    /// This process's group for a controller, if it is in view.
    pub fn own(controller: &str) -> Option<Self> {
        Self::of("self", controller)
    }

    fn of(process: &str, controller: &str) -> Option<Self> {
        let read = |path: &str| std::fs::read(path).ok();
        Self::locate(controller, &read(&format!("/proc/{process}/cgroup"))?, &read(mountinfo::TABLE)?)
    }

    fn locate(controller: &str, memberships: &[u8], mounts: &[u8]) -> Option<Self> {
        let lists = |list: &[u8], name: &str| list.split(|&byte| byte == b',').any(|item| item == name.as_bytes());
        let membership = |name| {
            memberships.split(|&byte| byte == b'\n').find_map(|line| {
                let mut fields = line.splitn(3, |&byte| byte == b':').skip(1);
                let controllers = fields.next()?;
                let path = fields.next()?;
                lists(controllers, name).then(|| Path::new(OsStr::from_bytes(path)))
            })
        };
        // A controller is on version 2, whose line names none, unless version 1 has taken it.
        let (version, path) = match membership(controller) {
            Some(path) => (Version::V1, path),
            None => (Version::V2, membership("")?),
        };
        let hierarchies = mountinfo::parse(mounts).filter(|entry| match version {
            Version::V1 => entry.filesystem == b"cgroup" && lists(entry.options, controller),
            Version::V2 => entry.filesystem == b"cgroup2",
        });
        let folder =
            hierarchies.filter_map(|entry| Some(entry.point.join(path.strip_prefix(&entry.root).ok()?))).last()?;
        Some(Self { folder, version })
    }
}

/// The first limit that the kernel does not show on the group of `process`, which is an id or `self`. An engine may
/// accept a limit and drop it.
pub fn missing(process: &str, limits: &[Limit]) -> Option<Limit> {
    limits.iter().copied().find(|&limit| {
        !Group::of(process, limit.controller()).is_some_and(|group| {
            // Joining leaves an absolute name as it is.
            holds(limit, group.version, |name| std::fs::read_to_string(group.folder.join(name)).ok())
        })
    })
}

fn holds(limit: Limit, version: Version, read: impl Fn(&str) -> Option<String>) -> bool {
    // "No limit" is spelt `max` or `-1`, and neither parses.
    let number = |name, index| read(name)?.split_whitespace().nth(index)?.parse::<u64>().ok();
    let at_most = |name, most| number(name, 0).is_some_and(|found| found <= most);
    let has_no_swap = || read("/proc/meminfo").and_then(|text| field(&text, "SwapTotal:")) == Some(0);
    let share_at_most = |quota: Option<u64>, period: Option<u64>, most: u64| {
        quota.zip(period).is_some_and(|(quota, period)| quota.saturating_mul(CPU_PERIOD) <= most.saturating_mul(period))
    };
    match (limit, version) {
        (Limit::Memory(bytes), Version::V1) => {
            at_most("memory.limit_in_bytes", bytes) && (at_most("memory.memsw.limit_in_bytes", bytes) || has_no_swap())
        }
        (Limit::Memory(bytes), Version::V2) => {
            at_most("memory.max", bytes) && (at_most("memory.swap.max", 0) || has_no_swap())
        }
        (Limit::Cpu(most), Version::V1) => {
            share_at_most(number("cpu.cfs_quota_us", 0), number("cpu.cfs_period_us", 0), most)
        }
        (Limit::Cpu(most), Version::V2) => share_at_most(number("cpu.max", 0), number("cpu.max", 1), most),
        (Limit::Pids(count), _) => at_most("pids.max", count),
    }
}

/// The number that follows the word `name` in `text`.
pub fn field(text: &str, name: &str) -> Option<u64> {
    text.split_whitespace().skip_while(|&word| word != name).nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_are_found_on_both_versions() {
        let mounts = b"1 0 0:1 /box /c/cpu rw - cgroup cgroup rw,cpu,cpuacct\n2 0 0:2 / /c/two rw - cgroup2 none rw\n";
        let locate = |controller, memberships: &str| Group::locate(controller, memberships.as_bytes(), mounts);
        let group = |folder: &str, version| Some(Group { folder: folder.into(), version });
        let hybrid = "2:cpuset:/x\n1:cpu,cpuacct:/box/a:b\n0::/user.slice\n";
        assert_eq!(locate("cpu", hybrid), group("/c/cpu/a:b", Version::V1));
        assert_eq!(locate("memory", hybrid), group("/c/two/user.slice", Version::V2));
        assert_eq!(locate("cpu", "1:cpu:/elsewhere\n0::/\n"), None);
        assert_eq!(locate("cpu", ""), None);
    }

    fn on_v2(limit: Limit, files: &[(&str, &str)]) -> bool {
        holds(limit, Version::V2, |name| files.iter().find(|file| file.0 == name).map(|file| file.1.to_owned()))
    }

    #[test]
    fn only_a_limit_that_the_kernel_shows_counts() {
        assert!(on_v2(Limit::Cpu(50_000), &[("cpu.max", "5000 10000\n")]));
        assert!(!on_v2(Limit::Cpu(50_000), &[("cpu.max", "50000 10000\n")]));
        assert!(!on_v2(Limit::Cpu(50_000), &[("cpu.max", "max 100000\n")]));
        assert!(on_v2(Limit::Pids(9), &[("pids.max", "9\n")]) && !on_v2(Limit::Pids(9), &[]));

        let (limit, memory) = (Limit::Memory(4096), ("memory.max", "4096\n"));
        assert!(on_v2(limit, &[memory, ("memory.swap.max", "0\n")]));
        assert!(on_v2(limit, &[memory, ("/proc/meminfo", "SwapTotal:  0 kB\n")]));
        assert!(!on_v2(limit, &[memory, ("memory.swap.max", "max\n"), ("/proc/meminfo", "SwapTotal:  8 kB\n")]));
    }
}
