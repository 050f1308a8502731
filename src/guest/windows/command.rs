//! One command, in a job of its own, so that a time-out ends all that it has started and nothing else.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, PipeWriter};
use std::os::windows::io::OwnedHandle;
use std::sync::{Mutex, OnceLock};

use cofferdam_protocol::file::FileCall;
use cofferdam_protocol::{Ending, Input, Pipe, Program, Signal, Spawn, TerminalSize};
use windows_sys::Win32::Foundation::STATUS_CONTROL_C_EXIT;
use windows_sys::Win32::System::Threading::CREATE_NEW_PROCESS_GROUP;

use crate::windows::job::Job;
use crate::windows::line::{self, Line};
use crate::windows::start::{Process, Start, Terminal};
use crate::windows::streams::locked;

const KILL: u8 = 9;

pub(crate) struct Command {
    pub(crate) job: Job,
    process: Process,
    terminal: Mutex<Option<Terminal>>,
    is_file_call: bool,
    /// The signal for which the command was ended, as Unix numbers it.
    ended_by: OnceLock<u8>,
}

/// The guest's ends of a command's streams.
pub(crate) struct Ends {
    pub(crate) input: Option<PipeWriter>,
    pub(crate) outputs: Vec<(Pipe, PipeReader)>,
}

/// Encodes `call` as an argument of the role `file`.
fn format_call(call: FileCall) -> io::Result<OsString> {
    let bytes = postcard::to_stdvec(&call).map_err(io::Error::other)?;
    let text: String = bytes.iter().map(|byte| format!("{byte},")).collect();
    Ok(text.into())
}

pub(crate) fn parse_call(text: &OsStr) -> io::Result<FileCall> {
    let bytes: Result<Vec<u8>, _> = text.to_string_lossy().split_terminator(',').map(str::parse).collect();
    postcard::from_bytes(&bytes.map_err(io::Error::other)?).map_err(io::Error::other)
}

fn line_of(spawn: &Spawn) -> io::Result<Line> {
    match &spawn.program {
        Program::Direct(words) => line::of(words, &spawn.env, &spawn.cwd),
        Program::Shell(words) => match words.as_slice() {
            [] => line::in_shell(None),
            [_, _, line] => line::in_shell(Some(line)),
            _ => Err(io::Error::other("cmd takes a line, and no arguments for it")),
        },
        Program::File(call, path) => {
            Ok(line::exact(&std::env::current_exe()?, &["file".into(), format_call(*call)?, path.clone()]))
        }
    }
}

impl Command {
    pub(crate) fn start(spawn: &Spawn) -> Result<(Self, Ends), Ending> {
        let no_resources = |error: io::Error| Ending::NoResources(error.to_string());
        let unrunnable = |error: io::Error| match error.kind() {
            ErrorKind::NotFound => Ending::NotFound,
            ErrorKind::OutOfMemory | ErrorKind::QuotaExceeded => no_resources(error),
            _ => Ending::NotExecutable(error.to_string()),
        };
        match spawn.cwd.metadata() {
            // `cmd` would start in the system's folder instead.
            Ok(_)
                if matches!(spawn.program, Program::Shell(_))
                    && spawn.cwd.as_os_str().as_encoded_bytes().starts_with(br"\\") =>
            {
                return Err(Ending::BadFolder("cmd needs a drive letter for it".to_owned()));
            }
            Ok(found) if found.is_dir() => {}
            Ok(_) => return Err(Ending::BadFolder("it is no folder".to_owned())),
            Err(error) => return Err(Ending::BadFolder(error.to_string())),
        }
        let job = Job::new(None).map_err(no_resources)?;
        let mut start = Start::of(line_of(spawn).map_err(unrunnable)?);
        start.folder = Some(&*spawn.cwd);
        start.variables = Some(&spawn.env);
        start.job = Some(&job);
        let (process, terminal, ends) = if let Input::Terminal(size) = spawn.input {
            let (terminal, keys, screen) = Terminal::open(size).map_err(no_resources)?;
            let ends = Ends { input: Some(keys), outputs: vec![(Pipe::Out, screen)] };
            (start.on_terminal(&terminal).map_err(unrunnable)?, Some(terminal), ends)
        } else {
            let ([input, output, errors], ends) = pipes(spawn).map_err(no_resources)?;
            start.flags = CREATE_NEW_PROCESS_GROUP;
            (start.with_streams([&input, &output, &errors]).map_err(unrunnable)?, None, ends)
        };
        let is_file_call = matches!(spawn.program, Program::File(..));
        Ok((Self { job, process, terminal: terminal.into(), is_file_call, ended_by: OnceLock::new() }, ends))
    }

    pub(crate) fn wait(&self) -> Ending {
        let code = self.process.wait();
        let terminal = locked(&self.terminal).take();
        drop(terminal);
        match (code, self.ended_by.get()) {
            (_, Some(&signal)) => Ending::Signaled(signal),
            (Err(error), _) => Ending::NoResources(error.to_string()),
            (Ok(code @ 1..), _) if self.is_file_call => {
                Ending::FileFailed(crate::files::errno_name(code as i32).into())
            }
            (Ok(code), _) if code == STATUS_CONTROL_C_EXIT as u32 => Ending::Signaled(2),
            (Ok(code), _) => code.try_into().map_or(Ending::ExitedWide(code), Ending::Exited),
        }
    }

    /// Windows can ask a program to stop in one way only. Any other signal that would end it does so at once.
    pub(crate) fn signal(&self, signal: Signal) {
        match signal {
            Signal::Interrupt if locked(&self.terminal).is_none() && self.process.interrupt().is_ok() => {}
            Signal::Hangup => self.end_for(1),
            Signal::Interrupt => self.end_for(2),
            Signal::Quit => self.end_for(3),
            Signal::Terminate => self.end_for(15),
            Signal::User1 | Signal::User2 => {}
        }
    }

    pub(crate) fn kill(&self) {
        self.end_for(KILL);
    }

    fn end_for(&self, signal: u8) {
        self.ended_by.get_or_init(|| signal);
        self.job.end();
    }

    pub(crate) fn resize(&self, size: TerminalSize) {
        if let Some(terminal) = locked(&self.terminal).as_ref() {
            terminal.resize(size);
        }
    }
}

/// The command's ends, and ours.
fn pipes(spawn: &Spawn) -> io::Result<([OwnedHandle; 3], Ends)> {
    let (input, feeding) = match spawn.input {
        Input::Pipe => io::pipe().map(|(theirs, ours)| (theirs.into(), Some(ours)))?,
        Input::Null | Input::Terminal(_) => (File::open("NUL")?.into(), None),
    };
    let (reading, output) = io::pipe()?;
    let mut outputs = vec![(Pipe::Out, reading)];
    let errors = if spawn.merges_output {
        output.try_clone()?
    } else {
        let (reading, errors) = io::pipe()?;
        outputs.push((Pipe::Err, reading));
        errors
    };
    Ok(([input, output.into(), errors.into()], Ends { input: feeding, outputs }))
}
