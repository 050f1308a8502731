//! Limits as the kernel's control groups spell them. The host writes them, and the guest checks them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::mountinfo;

/// The microseconds over which processor time is counted.
pub(crate) const CPU_PERIOD: u64 = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Limit {
    /// Bytes, with no swap.
    Memory(u64),
    /// Microseconds in each [`CPU_PERIOD`].
    Cpu(u64),
    /// Processes and threads.
    Pids(u64),
}

impl Limit {
    pub(crate) fn controller(self) -> &'static str {
        match self {
            Self::Memory(_) => "memory",
            Self::Cpu(_) => "cpu",
            Self::Pids(_) => "pids",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Version {
    V1,
    V2,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Group {
    pub(crate) folder: PathBuf,
    pub(crate) version: Version,
}

impl Group {
    /// This process's group for a controller, if it is in view.
    pub(crate) fn own(controller: &str) -> Option<Self> {
        let read = |path| std::fs::read(path).ok();
        Self::locate(controller, &read("/proc/self/cgroup")?, &read(mountinfo::TABLE)?)
    }

    fn locate(controller: &str, memberships: &[u8], mounts: &[u8]) -> Option<Self> {
        let lists = |list: &[u8], name: &str| list.split(|&byte| byte == b',').any(|item| item == name.as_bytes());
        let membership = |name| {
            memberships.split(|&byte| byte == b'\n').find_map(|line| {
                let mut fields = line.splitn(3, |&byte| byte == b':').skip(1);
                let (controllers, path) = (fields.next()?, fields.next()?);
                lists(controllers, name).then(|| Path::new(OsStr::from_bytes(path)))
            })
        };
        // A controller is on version 2, whose line names none, unless version 1 has taken it.
        let (version, path) =
            membership(controller).map(|path| (Version::V1, path)).or_else(|| Some((Version::V2, membership("")?)))?;
        let hierarchies = mountinfo::parse(mounts).filter(|entry| match version {
            Version::V1 => entry.filesystem == b"cgroup" && lists(entry.options, controller),
            Version::V2 => entry.filesystem == b"cgroup2",
        });
        let folder =
            hierarchies.filter_map(|entry| Some(entry.point.join(path.strip_prefix(&entry.root).ok()?))).last()?;
        Some(Self { folder, version })
    }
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
}
