//! What an agent's file tool will make of a file, so that the journal can tell its edit from a later one.

use serde_json::{Map, Value};

/// The content that the tool will give the file, though the real one may differ in spaces and line endings. `None` if
/// that cannot be predicted, as for a notebook, or for an edit that the agent will have to correct.
pub(super) fn predict(input: &Map<String, Value>, old: &[u8]) -> Option<Vec<u8>> {
    if let Some(content) = input.get("content").and_then(Value::as_str) {
        return Some(content.into());
    }
    let edits = match input.get("edits").and_then(Value::as_array) {
        Some(edits) => edits.iter().map(Value::as_object).collect::<Option<_>>()?,
        None => vec![input],
    };
    let mut text = String::from_utf8(old.to_vec()).ok()?.replace("\r\n", "\n");
    for edit in edits {
        text = apply_edit(text, edit)?;
    }
    Some(text.into_bytes())
}

fn apply_edit(text: String, edit: &Map<String, Value>) -> Option<String> {
    const MAX_RESULT: usize = 64 << 20;
    let old = edit.get("old_string")?.as_str()?;
    let new = edit.get("new_string")?.as_str()?;
    if old.is_empty() {
        return text.is_empty().then(|| new.to_owned());
    }
    let count = text.matches(old).count();
    if count == 0 || count.saturating_mul(new.len()) >= MAX_RESULT {
        return None;
    }
    Some(text.replace(old, new))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn writes_and_exact_replacements_are_foreseen() {
        let edit = |old, new| json!({ "old_string": old, "new_string": new });
        for (input, old, expected) in [
            (json!({ "content": "new" }), "a", Some("new")),
            (edit("a", "b"), "a c a", Some("b c b")),
            (edit("", "b"), "", Some("b")),
            (json!({ "edits": [edit("a", "b"), edit("b", "c")] }), "a", Some("c")),
            (edit("x", "b"), "a", None),
            (edit("a\nb", "c"), "a\r\nb", Some("c")),
            (json!({ "new_source": "x" }), "a", None),
        ] {
            assert_eq!(predict(input.as_object().unwrap(), old.as_bytes()), expected.map(Vec::from), "{input}");
        }
    }
}
