//! The child that git takes for the program which it has started.

use std::os::fd::AsFd;
use std::{fs, io};

use super::link::{self, Link, Message};
use crate::git::listener::Signals;
use crate::sys;

/// Returns the program's exit status, or dies of the signal that ended the program.
pub(in crate::git) fn run() -> io::Result<u8> {
    let link = Link(sys::take_descriptor(link::NUMBER).ok_or(io::ErrorKind::NotConnected)?);
    hand_over_descriptors(&link)?;
    let signals = Signals::take()?;
    link.send(&Message::Start, None)?;
    loop {
        let ready = signals.wait_with(link.as_fd())?;
        if ready.has_signal
            && let Some(signal) = signals.next_to_pass_on()
        {
            // This fails only if the program has just ended, and then its status follows.
            let _ = link.send(&Message::Signal(signal.as_raw()), None);
        }
        if !ready.has_input {
            continue;
        }
        return match link.receive()?.map(|received| received.message) {
            Some(Message::Exited(status)) => Ok(status),
            Some(Message::Killed(signal)) => {
                Signals::die_of(signal);
                Ok(signal as u8 | 128)
            }
            _ => Err(io::ErrorKind::UnexpectedEof.into()),
        };
    }
}

/// Each is closed here, so that a pipe ends when the program closes it.
fn hand_over_descriptors(link: &Link) -> io::Result<()> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir("/proc/self/fd")? {
        numbers.extend(entry?.file_name().to_str().and_then(|name| name.parse::<i32>().ok()));
    }
    numbers.sort_unstable();
    for number in numbers {
        // The descriptor that listed them is among them, and is closed by now.
        if number != link::NUMBER
            && let Some(descriptor) = sys::take_descriptor(number)
        {
            link.send(&Message::Descriptor(number), Some(descriptor.as_fd()))?;
        }
    }
    Ok(())
}
