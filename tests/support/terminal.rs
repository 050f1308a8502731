//! A call on a pseudo-terminal, with the test as the person at the keyboard.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};

use super::running::Capture;
use super::{Call, Output, Running};

const ADOPT: &str = "--adopt-terminal";

/// Call first in `main`. The test binary doubles as the wrapper that makes stdin a program's
/// controlling terminal, which would otherwise take an unsafe `pre_exec`.
pub fn act_as_wrapper_if_asked() {
    let mut args = std::env::args_os().skip(1);
    if args.next().is_some_and(|first| first == ADOPT) {
        rustix::process::setsid().expect("start a process session");
        rustix::process::ioctl_tiocsctty(std::io::stdin()).expect("adopt the terminal");
        let error = Command::new(args.next().expect("a program")).args(args).exec();
        panic!("execute the program: {error}");
    }
}

/// It starts with 24 rows and 80 columns.
pub struct Terminal {
    running: Running,
    keyboard: File,
    device: File,
    modes_at_start: String,
}

impl Terminal {
    pub(super) fn start(call: Call) -> Self {
        let (keyboard, device) = open().expect("open a terminal");
        set_size(&keyboard, 24, 80);
        let modes_at_start = modes(&device);
        let wrapper = std::env::current_exe().expect("find the test binary");
        let call = call.env("TERM", "dumb").through([wrapper.as_os_str(), ADOPT.as_ref()]);
        let stdio = [(); 3].map(|()| device.try_clone().expect("share the terminal").into());
        let mut running = Running::start(&call, stdio);
        running.stdout = Capture::new(keyboard.try_clone().expect("share the terminal"));
        Self { running, keyboard, device, modes_at_start }
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).expect("type");
    }

    /// Types a line and Enter. The terminal echoes it, so expect text that the line does not contain.
    pub fn enter(&mut self, line: &str) {
        self.press(&format!("{line}\r"));
    }

    /// Waits for `text` on the screen, after whatever was last expected.
    #[track_caller]
    pub fn expect(&mut self, text: &str) {
        self.running.expect(text);
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        set_size(&self.keyboard, rows, columns);
    }

    pub fn signal(&self, signal: Signal) {
        self.running.signal(signal);
    }

    pub fn is_raw(&self) -> bool {
        let cooked = LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
        let termios = termios::tcgetattr(&self.device).expect("read the terminal's modes");
        !termios.local_modes.intersects(cooked)
    }

    /// Waits for the exit, and expects the terminal to be as it was found. The screen is `stdout`.
    #[track_caller]
    pub fn finish(mut self) -> Output {
        self.running.wait();
        assert_eq!(modes(&self.device), self.modes_at_start, "the terminal was not restored");
        drop(self.device);
        self.running.finish()
    }
}

fn open() -> rustix::io::Result<(File, File)> {
    let keyboard = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
    rustix::io::fcntl_setfd(&keyboard, rustix::io::FdFlags::CLOEXEC)?;
    pty::grantpt(&keyboard)?;
    pty::unlockpt(&keyboard)?;
    let name = pty::ptsname(&keyboard, Vec::new())?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let device = rustix::fs::open(OsStr::from_bytes(name.as_bytes()), flags, Mode::empty())?;
    Ok((keyboard.into(), device.into()))
}

fn set_size(terminal: &File, ws_row: u16, ws_col: u16) {
    let size = Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 };
    termios::tcsetwinsize(terminal, size).expect("resize the terminal");
}

fn modes(terminal: &File) -> String {
    format!("{:?}", termios::tcgetattr(terminal).expect("read the terminal's modes"))
}
