//! A parser under test. Each crate lists its own in `fuzz::SUBJECTS`, and `scripts/fuzz` searches for bad inputs.

use std::hash::{DefaultHasher, Hash, Hasher};

/// What must hold for any input to one parser.
pub struct Subject {
    /// What `scripts/fuzz` calls it.
    pub name: &'static str,
    /// Panics if the parser does, or if its result is wrong.
    pub check: fn(&[u8]),
    /// Where the search starts.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

impl Subject {
    /// Checks inputs that differ from a seed in up to three bytes. They are the same in every run.
    pub fn check_near_seeds(&self) {
        for seed in (self.seeds)() {
            for round in 0..256 {
                let mut bytes = seed.clone();
                for edit in 0..round % 4 {
                    let at = choose((round, edit, "at"), seed.len());
                    let from = choose((round, edit, "from"), seed.len());
                    bytes[at] = seed[from];
                }
                (self.check)(&bytes);
            }
        }
    }
}

/// A number below `count` that depends on `key` alone.
fn choose(key: impl Hash, count: usize) -> usize {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    hasher.finish() as usize % count
}

pub fn owned(seeds: &[&[u8]]) -> Vec<Vec<u8>> {
    seeds.iter().map(|seed| seed.to_vec()).collect()
}
