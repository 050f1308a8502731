//! Starting a process that inherits three handles and no others, and is in its job before it runs.

#![allow(unsafe_code)]

use std::ffi::{OsString, c_void};
use std::io::{self, PipeReader, PipeWriter};
use std::os::windows::ffi::OsStrExt;
use std::os::windows::io::{AsHandle, AsRawHandle, OwnedHandle, RawHandle};
use std::path::Path;
use std::ptr::{null, null_mut};

use cofferdam_os::win32::{checked, owned, wide};
use cofferdam_protocol::{Environment, TerminalSize};
use windows_sys::Win32::Foundation::{HANDLE_FLAG_INHERIT, SetHandleInformation, WAIT_FAILED};
use windows_sys::Win32::System::Console::{
    COORD, CTRL_BREAK_EVENT, ClosePseudoConsole, CreatePseudoConsole, GenerateConsoleCtrlEvent, HPCON,
    ResizePseudoConsole,
};
use windows_sys::Win32::System::Threading::{
    CREATE_SUSPENDED, CREATE_UNICODE_ENVIRONMENT, CreateProcessAsUserW, DeleteProcThreadAttributeList,
    EXTENDED_STARTUPINFO_PRESENT, GetExitCodeProcess, INFINITE, InitializeProcThreadAttributeList,
    PROC_THREAD_ATTRIBUTE_HANDLE_LIST, PROC_THREAD_ATTRIBUTE_PSEUDOCONSOLE, PROCESS_INFORMATION, ResumeThread,
    STARTF_USESTDHANDLES, STARTUPINFOEXW, TerminateProcess, UpdateProcThreadAttribute, WaitForMultipleObjects,
};

use crate::windows::job::Job;
use crate::windows::line::Line;

pub(crate) struct Start<'a> {
    line: Line,
    /// For these four, None is as this process has it.
    pub(crate) folder: Option<&'a Path>,
    pub(crate) variables: Option<&'a Environment>,
    pub(crate) token: Option<&'a OwnedHandle>,
    pub(crate) job: Option<&'a Job>,
    pub(crate) flags: u32,
}

pub(crate) struct Process {
    pub(crate) handle: OwnedHandle,
    id: u32,
}

/// The one entry in a new process's attribute list.
struct Attribute {
    kind: u32,
    value: *const c_void,
    size: usize,
}

impl<'a> Start<'a> {
    pub(crate) fn of(line: Line) -> Self {
        Self { line, folder: None, variables: None, token: None, job: None, flags: 0 }
    }

    pub(crate) fn with_own_streams(&self) -> io::Result<Process> {
        self.with_streams([&io::stdin(), &io::stdout(), &io::stderr()])
    }

    pub(crate) fn with_streams(&self, streams: [&dyn AsHandle; 3]) -> io::Result<Process> {
        let copies = streams.iter().map(|it| it.as_handle().try_clone_to_owned()).collect::<io::Result<Vec<_>>>()?;
        let handles: Vec<_> = copies.iter().map(AsRawHandle::as_raw_handle).collect();
        for &handle in &handles {
            let_inherit(handle)?;
        }
        let mut info = STARTUPINFOEXW::default();
        info.StartupInfo.hStdInput = handles[0];
        info.StartupInfo.hStdOutput = handles[1];
        info.StartupInfo.hStdError = handles[2];
        let attribute = Attribute {
            kind: PROC_THREAD_ATTRIBUTE_HANDLE_LIST,
            value: handles.as_ptr().cast(),
            size: size_of_val(&handles[..]),
        };
        self.create(info, attribute)
    }

    pub(crate) fn on_terminal(&self, terminal: &Terminal) -> io::Result<Process> {
        let attribute = Attribute {
            kind: PROC_THREAD_ATTRIBUTE_PSEUDOCONSOLE,
            value: terminal.0 as *const c_void,
            size: size_of::<HPCON>(),
        };
        // The standard handles stay null, so the process gets the terminal's and not ours.
        self.create(STARTUPINFOEXW::default(), attribute)
    }

    fn create(&self, mut info: STARTUPINFOEXW, attribute: Attribute) -> io::Result<Process> {
        let program = wide(&self.line.program);
        let mut line = wide(&self.line.text);
        let folder = self.folder.map(wide);
        let variables = self.variables.map(|it| environment_block(it));
        let start_of = |text: &Option<Vec<u16>>| text.as_ref().map_or(null(), |text| text.as_ptr());
        let flags = self.flags | CREATE_SUSPENDED | CREATE_UNICODE_ENVIRONMENT | EXTENDED_STARTUPINFO_PRESENT;
        let mut size = 0;
        let mut made = PROCESS_INFORMATION::default();
        info.StartupInfo.cb = size_of_val(&info) as u32;
        info.StartupInfo.dwFlags = STARTF_USESTDHANDLES;
        // SAFETY: the list has the size that was asked for, all that is pointed at outlives the calls, and the two
        // handles are new.
        unsafe {
            InitializeProcThreadAttributeList(null_mut(), 1, 0, &mut size);
            let mut list = vec![0_u64; size.div_ceil(8)];
            info.lpAttributeList = list.as_mut_ptr().cast();
            checked(InitializeProcThreadAttributeList(info.lpAttributeList, 1, 0, &mut size))?;
            let added = UpdateProcThreadAttribute(
                info.lpAttributeList,
                0,
                attribute.kind as usize,
                attribute.value,
                attribute.size,
                null_mut(),
                null(),
            );
            let created = checked(added).and_then(|()| {
                checked(CreateProcessAsUserW(
                    self.token.map_or(null_mut(), AsRawHandle::as_raw_handle),
                    program.as_ptr(),
                    line.as_mut_ptr(),
                    null(),
                    null(),
                    (attribute.kind == PROC_THREAD_ATTRIBUTE_HANDLE_LIST).into(),
                    flags,
                    start_of(&variables).cast(),
                    start_of(&folder),
                    (&raw const info).cast(),
                    &mut made,
                ))
            });
            DeleteProcThreadAttributeList(info.lpAttributeList);
            created?;
            let handle = owned(made.hProcess)?;
            let thread = owned(made.hThread)?;
            let mut started = match self.job {
                Some(job) => job.add(&handle),
                None => Ok(()),
            };
            if started.is_ok() {
                started = checked((ResumeThread(thread.as_raw_handle()) != u32::MAX).into());
            }
            if let Err(error) = started {
                TerminateProcess(made.hProcess, 1);
                return Err(error);
            }
            Ok(Process { handle, id: made.dwProcessId })
        }
    }
}

fn let_inherit(handle: RawHandle) -> io::Result<()> {
    // SAFETY: it takes any handle.
    checked(unsafe { SetHandleInformation(handle, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT) })
}

/// An environment block. Windows wants the variables sorted by name, ignoring letter case.
fn environment_block(variables: &[(OsString, OsString)]) -> Vec<u16> {
    let mut variables: Vec<_> = variables.iter().collect();
    variables.sort_by_cached_key(|(name, _)| name.to_ascii_uppercase());
    let each = variables.iter().flat_map(|(name, value)| name.encode_wide().chain([b'='.into()]).chain(wide(value)));
    each.chain([0, 0]).collect()
}

impl Process {
    pub(crate) fn wait(&self) -> io::Result<u32> {
        wait_for(&[&self.handle])?;
        let mut code = 0;
        // SAFETY: the handle is open.
        checked(unsafe { GetExitCodeProcess(self.handle.as_raw_handle(), &mut code) })?;
        Ok(code)
    }

    /// Ctrl-Break, which unlike Ctrl-C can be sent to one group.
    pub(crate) fn interrupt(&self) -> io::Result<()> {
        // SAFETY: it takes any number.
        checked(unsafe { GenerateConsoleCtrlEvent(CTRL_BREAK_EVENT, self.id) })
    }
}

/// Waits until one of these processes has ended.
pub(crate) fn wait_for(processes: &[&OwnedHandle]) -> io::Result<()> {
    let handles: Vec<_> = processes.iter().map(|it| it.as_raw_handle()).collect();
    // SAFETY: there are that many, and they are open.
    checked(
        (unsafe { WaitForMultipleObjects(handles.len() as u32, handles.as_ptr(), 0, INFINITE) } != WAIT_FAILED).into(),
    )
}

/// Dropping it ends its output, and waits until that has been read.
pub(crate) struct Terminal(HPCON);

fn console_size(size: TerminalSize) -> COORD {
    COORD { X: size.columns.clamp(1, 32_000) as i16, Y: size.rows.clamp(1, 32_000) as i16 }
}

fn succeeded(result: i32) -> io::Result<()> {
    if result < 0 { Err(io::Error::from_raw_os_error(result)) } else { Ok(()) }
}

impl Terminal {
    /// Opens a terminal. Also returns the pipes for its keys and for its screen.
    pub(crate) fn open(size: TerminalSize) -> io::Result<(Self, PipeWriter, PipeReader)> {
        let (keys, typing) = io::pipe()?;
        let (reading, screen) = io::pipe()?;
        let mut made = 0;
        // SAFETY: both handles are open, and it takes copies of them.
        succeeded(unsafe {
            CreatePseudoConsole(console_size(size), keys.as_raw_handle(), screen.as_raw_handle(), 0, &mut made)
        })?;
        Ok((Self(made), typing, reading))
    }

    pub(crate) fn resize(&self, size: TerminalSize) {
        // SAFETY: it is open.
        unsafe { ResizePseudoConsole(self.0, console_size(size)) };
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // SAFETY: it is open, and ours.
        unsafe { ClosePseudoConsole(self.0) };
    }
}
