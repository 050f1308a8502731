//! The user's terminal.

use std::io::{self, IsTerminal};
use std::sync::{Mutex, PoisonError};

use cofferdam::TerminalSize;
use cofferdam_os::console::{self, Modes, is_in_background};

/// Global, so that an exit from any thread can put the terminal back.
static SAVED_MODES: Mutex<Option<Modes>> = Mutex::new(None);

pub(crate) fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal() && !is_in_background()
}

pub(crate) fn size() -> TerminalSize {
    let (rows, columns) = console::size().filter(|(rows, _)| *rows > 0).unwrap_or((24, 80));
    TerminalSize::new(rows, columns)
}

/// While this lives, keys go to the command's terminal as they are, Ctrl-C included.
pub(crate) struct RawMode(());

impl RawMode {
    /// None if the terminal cannot be made raw, or is already.
    pub(crate) fn enter() -> Option<Self> {
        let modes = Modes::read()?;
        let mut saved = SAVED_MODES.lock().unwrap_or_else(PoisonError::into_inner);
        if is_in_background() || saved.is_some() {
            return None;
        }
        saved.insert(modes).make_raw();
        Some(Self(()))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        restore();
    }
}

pub(crate) fn restore() {
    if let Some(saved) = SAVED_MODES.lock().unwrap_or_else(PoisonError::into_inner).take() {
        saved.restore();
    }
}

pub(crate) fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal() && !is_in_background()
}

/// Asks a yes-or-no question. None if there is no terminal to ask on.
pub(crate) fn confirm(question: &str) -> Option<bool> {
    if !can_ask() {
        return None;
    }
    let _ = console::write_all(cofferdam::Stream::Stderr, format!("{question} [y/N] ").as_bytes());
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).ok()?;
    Some(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}
