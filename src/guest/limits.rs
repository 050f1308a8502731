//! Checks from inside that limits took hold, since an engine may accept one and drop it.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use crate::protocol::Ending;
use crate::protocol::cgroup::{CPU_PERIOD, Group, Limit, Version};

/// The first limit that the kernel does not show on the guest's own group.
pub(crate) fn missing(limits: &[Limit]) -> Option<Limit> {
    limits.iter().copied().find(|&limit| {
        !Group::own(limit.controller()).is_some_and(|group| {
            // Joining leaves an absolute name as it is.
            holds(limit, group.version, |name| fs::read_to_string(group.folder.join(name)).ok())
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

fn field(text: &str, name: &str) -> Option<u64> {
    text.split_whitespace().skip_while(|&word| word != name).nth(1)?.parse().ok()
}

/// Tells a memory kill from other failures. Without a memory limit it reads nothing.
#[derive(Default)]
pub(crate) struct MemoryKills {
    counter: Option<PathBuf>,
    /// The count when each running command started, so that an earlier kill is not laid on it.
    before: BTreeMap<u32, u64>,
}

impl MemoryKills {
    pub(crate) fn new(limits: &[Limit]) -> Self {
        let memory = limits.iter().find(|limit| matches!(limit, Limit::Memory(_)));
        let counter = memory.and_then(|limit| Group::own(limit.controller())).map(|group| match group.version {
            Version::V1 => group.folder.join("memory.oom_control"),
            Version::V2 => group.folder.join("memory.events"),
        });
        Self { counter, before: BTreeMap::new() }
    }

    fn count(&self) -> Option<u64> {
        field(&fs::read_to_string(self.counter.as_ref()?).ok()?, "oom_kill")
    }

    pub(crate) fn watch(&mut self, channel: u32) {
        self.before.extend(self.count().map(|count| (channel, count)));
    }

    pub(crate) fn forget(&mut self, channel: u32) {
        self.before.remove(&channel);
    }

    /// Whether a memory kill explains this ending.
    pub(crate) fn explain(&self, channel: u32, ending: &Ending) -> bool {
        let may_be = match ending {
            Ending::Signaled(9) | Ending::Exited(137) => true,
            // As when make reports a killed compiler. Among several commands, the victim may be another's.
            Ending::Exited(1..) => self.before.len() == 1,
            _ => false,
        };
        may_be && self.before.get(&channel).is_some_and(|&before| self.count() > Some(before))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
