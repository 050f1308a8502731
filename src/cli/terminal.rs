//! The user's terminal.

use std::io::{self, IsTerminal};
use std::sync::{Mutex, PoisonError};

use cofferdam::TerminalSize;
use rustix::termios::{self, OptionalActions, Termios};

/// Global, so that an exit from any thread can put the terminal back.
static SAVED: Mutex<Option<Termios>> = Mutex::new(None);

pub(super) fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal() && !is_in_background()
}

/// A background job that touches its terminal's input is stopped.
pub(super) fn is_in_background() -> bool {
    termios::tcgetpgrp(io::stdin()).is_ok_and(|foreground| foreground != rustix::process::getpgrp())
}

pub(super) fn size() -> TerminalSize {
    let size = termios::tcgetwinsize(io::stdout()).or_else(|_| termios::tcgetwinsize(io::stdin()));
    size.ok()
        .filter(|size| size.ws_row > 0)
        .map_or(TerminalSize::new(24, 80), |size| TerminalSize::new(size.ws_row, size.ws_col))
}

/// While this lives, keys go to the command's terminal as they are, Ctrl-C included.
pub(super) struct RawMode(());

impl RawMode {
    pub(super) fn enter() -> Option<Self> {
        let saved = termios::tcgetattr(io::stdin()).ok().filter(|_| !is_in_background())?;
        let mut raw = saved.clone();
        raw.make_raw();
        *SAVED.lock().unwrap_or_else(PoisonError::into_inner) = Some(saved);
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw);
        Some(Self(()))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        restore();
    }
}

pub(super) fn restore() {
    if let Some(saved) = SAVED.lock().unwrap_or_else(PoisonError::into_inner).take() {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &saved);
    }
}

pub(super) fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal() && !is_in_background()
}

/// Asks a yes-or-no question. None if there is no terminal to ask on.
pub(super) fn confirm(question: &str) -> Option<bool> {
    if !can_ask() {
        return None;
    }
    let _ = super::print::write_all(rustix::stdio::stderr(), format!("{question} [y/N] ").as_bytes());
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).ok()?;
    Some(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}
