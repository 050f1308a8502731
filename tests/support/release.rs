//! The released builds, as `scripts/build-released` leaves them, and comparing their JSON with ours.

use std::path::{Path, PathBuf};

use serde_json::Value;

const CACHE: &str = "/var/cache/cofferdam-test/released";

/// The binary of each released commit, whether it has been built or not.
pub fn binaries() -> impl Iterator<Item = PathBuf> {
    let commits = include_str!("../releases.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    commits.map(|commit| Path::new(CACHE).join(commit).join("cofferdam"))
}

/// How much of a release's JSON must remain. New fields and new items are always allowed.
#[derive(Clone, Copy)]
pub enum Likeness {
    /// Every field, with its value.
    Whole,
    /// Every field, with its type. Those of these names also keep their values.
    Shape(&'static [&'static str]),
}

impl Likeness {
    #[track_caller]
    pub fn check(self, what: &str, old: &Value, new: &Value) {
        if let Some(loss) = self.first_loss("", old, new) {
            panic!("{what}: {loss}\n--- released\n{old}\n--- current\n{new}");
        }
    }

    fn first_loss(self, field: &str, old: &Value, new: &Value) -> Option<String> {
        match (old, new) {
            (Value::Object(old), Value::Object(new)) => old.iter().find_map(|(name, old)| match new.get(name) {
                Some(new) => self.first_loss(name, old, new).map(|loss| format!(".{name}{loss}")),
                None => Some(format!(".{name} is gone")),
            }),
            (Value::Array(old), Value::Array(new)) => old.iter().enumerate().find_map(|(index, old)| {
                if new.iter().any(|new| self.first_loss(field, old, new).is_none()) {
                    return None;
                }
                let loss = new.get(index).and_then(|new| self.first_loss(field, old, new));
                Some(format!("[{index}]{}", loss.as_deref().unwrap_or(" is gone")))
            }),
            _ => {
                let is_free = matches!(self, Self::Shape(fixed) if !fixed.contains(&field));
                // To a typed reader a fraction is no whole number.
                let kind = |value: &Value| (std::mem::discriminant(value), value.is_f64());
                let is_kept = old == new || (is_free && kind(old) == kind(new));
                (!is_kept).then(|| format!(" was {old}, and is {new}"))
            }
        }
    }
}
