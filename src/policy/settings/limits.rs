//! Limits on what a sandbox may use, and how they are spelt.

use std::fmt::{self, Display};
use std::num::NonZeroU32;
use std::str::FromStr;

use cofferdam_base::error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::Sourced;
use super::origin::fill;

/// The limit on processes if none was asked for, and the provider can enforce one.
pub const DEFAULT_PIDS: u32 = 4096;

/// The limits that were asked for. Each is enforced or refused, never ignored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub memory: Option<Sourced<Memory>>,
    pub cpus: Option<Sourced<Cpus>>,
    pub pids: Option<Sourced<NonZeroU32>>,
    pub disk: Option<Sourced<Memory>>,
}

impl Limits {
    pub(super) fn fill_from(&mut self, weaker: Self) {
        fill(&mut self.memory, weaker.memory);
        fill(&mut self.cpus, weaker.cpus);
        fill(&mut self.pids, weaker.pids);
        fill(&mut self.disk, weaker.disk);
    }
}

/// An amount of memory or of disk. Parses as Docker's sizes do: `512m` and `2g` count in powers of 1024.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Memory(u64);

impl Memory {
    const UNITS: [(&str, u64); 5] = [("t", 1 << 40), ("g", 1 << 30), ("m", 1 << 20), ("k", 1 << 10), ("", 1)];

    /// Fails below 6 MiB, the least that an engine accepts.
    pub fn from_bytes(bytes: u64) -> Result<Self> {
        if ((6 << 20)..=1 << 60).contains(&bytes) {
            return Ok(Self(bytes));
        }
        let message = format_args!("a limit of {bytes} bytes is out of range");
        Err(Error::invalid(message, "give at least 6m, with a unit, as in 512m or 2g"))
    }

    /// The amount in bytes.
    pub fn bytes(self) -> u64 {
        self.0
    }
}

impl FromStr for Memory {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.trim().to_ascii_lowercase();
        let number_end = lower.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(lower.len());
        let (number, unit) = lower.split_at(number_end);
        let unit = unit.trim_start();
        let unit = unit.strip_suffix("ib").or(unit.strip_suffix(['b', 'i'])).unwrap_or(unit);
        let unit = Self::UNITS.iter().find(|(name, _)| *name == unit);
        match (number.parse::<f64>(), unit) {
            (Ok(number), Some(&(_, size))) => Self::from_bytes((number * size as f64) as u64),
            _ => Err(Error::invalid(
                format_args!("{text:?} is not a size"),
                "write a number and a unit, as in 512m or 2g",
            )),
        }
    }
}

impl Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, size) = Self::UNITS.into_iter().find(|(_, size)| self.0.is_multiple_of(*size)).unwrap_or(("", 1));
        write!(f, "{}{unit}", self.0 / size)
    }
}

/// An amount of processor time, counted in processors. Parses from a number such as `2` or `0.5`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cpus {
    thousandths: u32,
}

impl Cpus {
    /// Fails below 0.01, the least that the kernel can enforce.
    pub fn new(count: f64) -> Result<Self> {
        if (0.01..=100_000.0).contains(&count) {
            return Ok(Self { thousandths: (count * 1000.0).round() as u32 });
        }
        Err(Error::invalid(format_args!("a limit of {count} processors is out of range"), "give at least 0.01"))
    }

    /// The number of processors.
    pub fn count(self) -> f64 {
        f64::from(self.thousandths) / 1000.0
    }
}

impl FromStr for Cpus {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let not_a_number =
            |_| Error::invalid(format_args!("{text:?} is not a number of processors"), "write 2, or 0.5");
        Self::new(text.trim().parse().map_err(not_a_number)?)
    }
}

impl Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.count().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn sizes_read_as_dockers_do() {
        for text in ["512m", "512M", "512MB", "512 MiB", "512Mi", "0.5g", "536870912", "536870912b"] {
            assert_eq!(text.parse(), Ok(Memory(512 << 20)), "{text}");
        }
        for text in ["", "m", "512", "-1g", "1,5g", "2x", "1e30g", "99999999999t"] {
            assert!(text.parse::<Memory>().is_err(), "{text}");
        }
        assert!(["0", "NaN", "inf", "two"].iter().all(|text| text.parse::<Cpus>().is_err()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_size_reads_back_as_it_is_shown(count in 1..1u64 << 20, shift in 23..30u32) {
            let memory = Memory(count << shift);
            prop_assert_eq!(memory.to_string().parse(), Ok(memory));
        }
    }
}
