//! Text that is safe to show.

use std::fmt::Display;

/// Text with its control characters spelt out, since commands choose names that we quote.
pub(crate) fn harmless(text: impl Display) -> String {
    let is_disguise = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.to_string()
        .chars()
        .map(|c| if is_disguise(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}
