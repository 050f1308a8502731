//! One list of a Windows security descriptor, in its text form: `D:AI(A;OICI;FA;;;SY)(…)`, or `S:` for a label.

use std::{fmt, io};

/// Windows holds a list to 64 KiB, which as text is less than this.
const MAX_TEXT: usize = 1 << 20;
/// Administrators, the system and its installer.
const ADMINISTRATORS: [&str; 3] = ["BA", "SY", "S-1-5-80-956008885-3418522649-1831038044-1853292631-2271478464"];
/// The rights that change nothing, by name.
const READ_RIGHTS: [&str; 9] = ["FR", "FX", "GR", "GX", "RC", "CC", "SW", "WP", "LO"];
/// The same rights as bits.
const READ_MASK: u32 = 0xa012_00a9;

// An entry's fields are a kind, flags, rights, two that files leave empty, and the trustee whom it is for.
const KIND: usize = 0;
const FLAGS: usize = 1;
const RIGHTS: usize = 2;
const TRUSTEE: usize = 5;

#[derive(Clone, Debug, PartialEq)]
pub struct List {
    /// All before the first entry.
    head: String,
    /// Without their brackets.
    entries: Vec<String>,
}

fn field(entry: &str, index: usize) -> &str {
    entry.split(';').nth(index).unwrap_or_default()
}

fn pairs(text: &str) -> impl Iterator<Item = &[u8]> {
    text.as_bytes().chunks(2)
}

fn has_flag(entry: &str, flag: &str) -> bool {
    pairs(field(entry, FLAGS)).any(|it| it == flag.as_bytes())
}

#[cfg_attr(not(windows), allow(dead_code))]
pub(super) fn is_administrator(who: &str) -> bool {
    ADMINISTRATORS.contains(&who)
}

impl List {
    pub fn parse(text: &str) -> io::Result<Self> {
        let malformed = || io::Error::new(io::ErrorKind::InvalidData, "its access list cannot be read");
        let (head, rest) = text.split_at(text.find('(').unwrap_or(text.len()));
        let mut entries = Vec::new();
        let mut depth = 0_usize;
        let mut is_quoted = false;
        let mut start = 0;
        // An entry's condition has brackets and quotes of its own.
        for (at, letter) in rest.char_indices().take(MAX_TEXT) {
            match letter {
                '"' if depth > 0 => is_quoted = !is_quoted,
                _ if is_quoted => {}
                '(' => depth += 1,
                _ if depth == 0 => return Err(malformed()),
                ')' if depth == 1 => {
                    entries.push(rest[start + 1..at].to_owned());
                    depth = 0;
                    start = at + 1;
                }
                ')' => depth -= 1,
                _ => {}
            }
        }
        if start == rest.len() { Ok(Self { head: head.to_owned(), entries }) } else { Err(malformed()) }
    }

    /// Whether the file has no list, as on FAT and some shares. Everyone may then do everything.
    pub fn is_missing(&self) -> bool {
        self.head.is_empty() || self.head.contains("NO_ACCESS_CONTROL")
    }

    /// Each of `ours` goes where Windows expects it: a denial first, and a grant before what is inherited.
    pub fn with(mut self, ours: &[String]) -> Self {
        for entry in ours {
            let inherited = self.entries.iter().position(|it| has_flag(it, "ID")).unwrap_or(self.entries.len());
            self.entries.insert(if field(entry, KIND) == "D" { 0 } else { inherited }, entry.clone());
        }
        self
    }

    pub fn without(mut self, who: &str) -> Self {
        self.entries.retain(|entry| field(entry, TRUSTEE) != who);
        self
    }

    /// This label without the entries that it inherits from the folder above.
    pub fn own_label(mut self) -> Self {
        self.entries.retain(|entry| !has_flag(entry, "ID"));
        Self { head: "S:".to_owned(), ..self }
    }
}

#[cfg_attr(not(windows), allow(dead_code))]
impl List {
    /// Whether it takes nothing from the folder above.
    pub(super) fn is_protected(&self) -> bool {
        self.head.contains('P')
    }

    /// The call that sets one list alone drops its flag `AI`, unless `AR` is there too.
    pub(super) fn staying_inherited(self) -> Self {
        Self { head: self.head.replace("AR", "").replace("AI", "ARAI"), ..self }
    }

    pub(super) fn lets_only_administrators_write(&self) -> bool {
        let only_reads = |rights: &str| match rights.strip_prefix("0x") {
            Some(bits) => u32::from_str_radix(bits, 16).is_ok_and(|bits| bits & !READ_MASK == 0),
            None => pairs(rights).all(|right| READ_RIGHTS.iter().any(|it| it.as_bytes() == right)),
        };
        let is_harmless = |entry: &String| {
            field(entry, KIND) == "D"
                || has_flag(entry, "IO")
                || is_administrator(field(entry, TRUSTEE))
                || only_reads(field(entry, RIGHTS))
        };
        !self.is_missing() && self.entries.iter().all(is_harmless)
    }
}

impl fmt::Display for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.head)?;
        for entry in &self.entries {
            write!(f, "({entry})")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const USERS: &str = r#"D:AI(D;;FW;;;AN)(XA;;FR;;;WD;(@User.Title=="a)(b"))(A;OICIID;FA;;;SY)"#;

    #[test]
    fn our_entries_go_in_the_order_that_windows_expects_and_leave_no_trace() {
        let ours = ["A;OICI;0x1;;;S-1-9".to_owned(), "D;;0x2;;;S-1-9".to_owned()];
        let added = List::parse(USERS).unwrap().with(&ours);
        assert_eq!(
            added.to_string(),
            r#"D:AI(D;;0x2;;;S-1-9)(D;;FW;;;AN)(XA;;FR;;;WD;(@User.Title=="a)(b"))(A;OICI;0x1;;;S-1-9)(A;OICIID;FA;;;SY)"#
        );
        assert_eq!(added.without("S-1-9").to_string(), USERS);
    }

    #[test]
    fn a_list_that_lets_a_user_write_is_not_the_administrators_alone() {
        let is_safe = |text: &str| List::parse(text).unwrap().lets_only_administrators_write();
        assert!(is_safe("D:PAI(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)(A;OICIIO;GA;;;CO)(A;OICI;0x1200a9;;;BU)(A;;GRGX;;;WD)"));
        for unsafe_list in ["D:(A;CI;DCLCRPCR;;;BU)", "D:(A;;0x1301bf;;;AU)", "D:NO_ACCESS_CONTROL", ""] {
            assert!(!is_safe(unsafe_list), "{unsafe_list}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn what_is_read_is_written_back_the_same(text in r#"(D:)?[()";Aé]{0,10}"#) {
            if let Ok(list) = List::parse(&text) {
                prop_assert_eq!(list.to_string(), text);
            }
        }
    }
}
