//! Keeping messages short.

use std::fmt::Display;

/// Messages quote what users and commands wrote, which can be of any length.
const MAX_WORD: usize = 600;
pub(crate) const MAX_MESSAGE: usize = 6000;

/// `text`, with the middle cut out of any very long word, and out of the whole if that is very long.
pub(crate) fn excerpt(text: impl Display) -> String {
    fn cut(text: &str, limit: usize) -> String {
        if text.len() <= limit {
            return text.to_owned();
        }
        let head = text.floor_char_boundary(limit / 3);
        let tail = text.ceil_char_boundary(text.len() - limit / 3);
        format!("{}[…]{}", &text[..head], &text[tail..])
    }
    let words: String = text.to_string().split_inclusive(' ').map(|word| cut(word, MAX_WORD)).collect();
    cut(&words, MAX_MESSAGE)
}
