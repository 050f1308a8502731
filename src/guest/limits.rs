//! Noticing that a limit has been hit.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use cofferdam_protocol::Ending;
use cofferdam_protocol::cgroup::{Group, Limit, Version, field};

/// Tells a memory kill from other failures. Without a memory limit it reads nothing.
#[derive(Default)]
pub(crate) struct MemoryKills {
    counter: Option<PathBuf>,
    /// The count when each running command started, so that an earlier kill is not blamed on it.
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
        if let Some(count) = self.count() {
            self.before.insert(channel, count);
        }
    }

    pub(crate) fn forget(&mut self, channel: u32) {
        self.before.remove(&channel);
    }

    /// Whether a memory kill explains this ending.
    pub(crate) fn explain(&self, channel: u32, ending: &Ending) -> bool {
        let could_be_a_kill = match ending {
            Ending::Signaled(9) | Ending::Exited(137) => true,
            // As when make reports a killed compiler. Among several commands, the victim may be another's.
            Ending::Exited(1..) => self.before.len() == 1,
            _ => false,
        };
        could_be_a_kill && self.have_happened(channel)
    }

    /// Whether any process of the sandbox has been killed since this command started.
    pub(crate) fn have_happened(&self, channel: u32) -> bool {
        self.before.get(&channel).is_some_and(|&before| self.count() > Some(before))
    }
}
