//! Telling whether a new version of an agent's settings would take Cofferdam's hook out of them.

use std::collections::BTreeSet;
use std::path::Path;

use cofferdam_base::files::decode_text;
use serde_json::Value;

use crate::project::provenance::vet::Version;

/// With a commit from before `cofferdam init`, a command could have the agent's next ones run on the host.
pub(super) fn drops_our_hook(path: &Path, old: Version<'_>, new: Version<'_>) -> bool {
    if path.extension().is_none_or(|ending| ending != "json") {
        return false;
    }
    match (strings_naming_us(old), strings_naming_us(new)) {
        (Some(old), Some(new)) => !old.is_subset(&new),
        (Some(old), None) => !old.is_empty(),
        // No agent can have taken a hook from a file that does not parse.
        (None, _) => false,
    }
}

/// The keys and values of a JSON file that name Cofferdam. None if it does not parse.
fn strings_naming_us(version: Version<'_>) -> Option<BTreeSet<String>> {
    let text = decode_text(version.text().unwrap_or_default()).ok()?;
    let mut pending: Vec<Value> = vec![jsonc_parser::parse_to_serde_value(&text, &Default::default()).ok()?];
    let mut found = BTreeSet::new();
    while let Some(value) = pending.pop() {
        match value {
            Value::String(text) if text.contains("cofferdam") => {
                found.insert(text);
            }
            Value::Array(items) => pending.extend(items),
            Value::Object(fields) => {
                for (key, value) in fields {
                    pending.extend([Value::String(key), value]);
                }
            }
            _ => {}
        }
    }
    Some(found)
}
