//! Keeping a command from setting or reading the user's clipboard through the terminal.
//!
//! Nothing is held back, so output is never late. Once a control string turns out to be for the clipboard, the terminal
//! is told to cancel it, and the rest of it is dropped.

use std::io::IsTerminal;

use bytes::Bytes;
use cofferdam::Stream;

const BELL: u8 = 0x07;
const CANCEL: u8 = 0x18;
const SUBSTITUTE: u8 = 0x1a;
const ESCAPE: u8 = 0x1b;
/// In UTF-8, the one character that means the same as `ESC ]`.
const SHORT_START: [u8; 2] = [0xc2, 0x9d];
/// How the operating system commands for the clipboard start: xterm's, kitty's and iTerm2's.
const STARTS: [&[u8]; 3] = [b"52;", b"5522;", b"1337;Copy"];

#[derive(Default)]
enum State {
    #[default]
    Text,
    AfterEscape,
    InShortStart,
    /// With the command's text so far.
    InCommand(Vec<u8>),
    Dropping,
}

/// One for both streams, since a command could send a part through each.
pub(crate) struct ClipboardGuard {
    state: State,
    is_stdout_a_terminal: bool,
    is_stderr_a_terminal: bool,
}

impl ClipboardGuard {
    pub(crate) fn new() -> Self {
        Self {
            state: State::Text,
            is_stdout_a_terminal: std::io::stdout().is_terminal(),
            is_stderr_a_terminal: std::io::stderr().is_terminal(),
        }
    }

    /// What may be written of `bytes`. A pipe or a file gets them as they are.
    pub(crate) fn filter(&mut self, stream: Stream, bytes: Bytes) -> Bytes {
        let is_terminal = if stream == Stream::Stdout { self.is_stdout_a_terminal } else { self.is_stderr_a_terminal };
        if is_terminal { bytes.iter().filter_map(|&byte| self.state.take(byte)).collect() } else { bytes }
    }
}

impl State {
    /// What the terminal gets in place of `byte`.
    fn take(&mut self, byte: u8) -> Option<u8> {
        match (&mut *self, byte) {
            (_, ESCAPE) => *self = Self::AfterEscape,
            (Self::Dropping, BELL | CANCEL | SUBSTITUTE) => {
                *self = Self::Text;
                return None;
            }
            (Self::Dropping, _) => return None,
            (Self::InCommand(_), BELL) => *self = Self::Text,
            // Terminals pass over these in the middle of a sequence.
            (Self::AfterEscape | Self::InCommand(_), ..0x20 | 0x7f) => {}
            (Self::AfterEscape, b']') => *self = Self::InCommand(Vec::new()),
            (Self::InShortStart, _) if byte == SHORT_START[1] => *self = Self::InCommand(Vec::new()),
            (_, _) if byte == SHORT_START[0] => *self = Self::InShortStart,
            (Self::InCommand(text), b'0') if text.is_empty() => {}
            (Self::InCommand(text), _) => {
                text.push(byte);
                if STARTS.contains(&text.as_slice()) {
                    *self = Self::Dropping;
                    return Some(CANCEL);
                }
                if !STARTS.iter().any(|start| start.starts_with(text)) {
                    *self = Self::Text;
                }
            }
            (Self::Text | Self::AfterEscape | Self::InShortStart, _) => *self = Self::Text,
        }
        Some(byte)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn filtered(text: &str) -> String {
        let mut state = State::default();
        String::from_utf8(text.bytes().filter_map(|byte| state.take(byte)).collect()).unwrap()
    }

    #[test]
    fn only_the_clipboards_codes_are_cancelled() {
        assert_eq!(filtered("a\x1b]52;c;eA==\x07b"), "a\x1b]52\x18b");
        assert_eq!(filtered("\u{9d}05\n2;c;?\x1b\\b"), "\u{9d}05\n2\x18\x1b\\b");
        for text in ["\x1b]0;52;title\x07", "\x1b]8;;https://a.test\x1b\\", "\x1b[31m]52;", "”52; ©"] {
            assert_eq!(filtered(text), text);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_payload_gets_through(before in "(\x1b|]|5|2|;|\x07|é|\u{9d}){0,12}") {
            let text = format!("{before}\x1b]52;c;PAYLOAD\x07");
            prop_assert!(!filtered(&text).contains("PAYLOAD"));
        }
    }
}
