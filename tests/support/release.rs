//! The releases that this build is held to, and comparing their JSON with ours.

use serde_json::Value;

/// Oldest first. `scripts/record-release` adds the recordings of a new one.
pub const RELEASES: [&str; 2] = ["6b3ceba", "b118762"];
pub const FIRST: &str = RELEASES[0];
pub const LATEST: &str = RELEASES[RELEASES.len() - 1];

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

    /// `value` without what this likeness leaves free, so that a snapshot holds nothing of one run or one machine.
    pub fn essence(self, field: &str, value: &Value) -> Value {
        let is_free = matches!(self, Self::Shape(fixed) if !fixed.contains(&field));
        match value {
            Value::Object(fields) => fields.iter().map(|(name, it)| (name.clone(), self.essence(name, it))).collect(),
            Value::Array(items) => {
                let mut kept = Vec::new();
                for item in items {
                    let item = self.essence(field, item);
                    if !kept.contains(&item) {
                        kept.push(item);
                    }
                }
                Value::Array(kept)
            }
            Value::String(_) if is_free => "".into(),
            Value::Bool(_) if is_free => false.into(),
            Value::Number(number) if is_free && number.is_f64() => 0.5.into(),
            Value::Number(_) if is_free => 0.into(),
            _ => value.clone(),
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
