//! A session's use of the disk under `--disk`.

use std::time::Instant;

use cofferdam_policy::settings::Memory;

use super::usage::Usage;

#[derive(Clone, Copy)]
pub(in crate::sandbox) struct Budget {
    pub(super) limit: Memory,
    pub(super) at_start: Usage,
    pub(super) latest: Usage,
    pub(super) next_walk: Instant,
}

impl Budget {
    pub(super) fn room(&self) -> u64 {
        self.limit.bytes().saturating_sub(self.latest.growth_since(self.at_start))
    }
}
