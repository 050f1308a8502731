//! What an agent's file tool will make of a file, so that the journal can tell its edit from a later one.

use serde_json::{Map, Value};

/// It may differ in its spaces and line endings. None if that cannot be told, as for a notebook, or for an edit that the agent will have to correct.
pub(super) fn foresee(input: &Map<String, Value>, old: &[u8]) -> Option<Vec<u8>> {
    if let Some(content) = input.get("content").and_then(Value::as_str) {
        return Some(content.into());
    }
    let edits = match input.get("edits").and_then(Value::as_array) {
        Some(edits) => edits.iter().map(Value::as_object).collect::<Option<_>>()?,
        None => vec![input],
    };
    let text = String::from_utf8(old.to_vec()).ok()?.replace("\r\n", "\n");
    edits.into_iter().try_fold(text, replaced).map(String::into_bytes)
}

fn replaced(text: String, edit: &Map<String, Value>) -> Option<String> {
    const MAX_RESULT: usize = 64 << 20;
    let (old, new) = (edit.get("old_string")?.as_str()?, edit.get("new_string")?.as_str()?);
    if old.is_empty() {
        return text.is_empty().then(|| new.to_owned());
    }
    let count = text.matches(old).count();
    (count > 0 && count.saturating_mul(new.len()) < MAX_RESULT).then(|| text.replace(old, new))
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
            assert_eq!(foresee(input.as_object().unwrap(), old.as_bytes()), expected.map(Vec::from), "{input}");
        }
    }
}
