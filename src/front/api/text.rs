//! Text that is safe to show.

use std::fmt::Display;

/// Escapes control and text-direction characters, since we quote names that commands choose.
pub(crate) fn harmless(text: impl Display) -> String {
    let needs_escape = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.to_string()
        .chars()
        .map(|c| if needs_escape(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}
