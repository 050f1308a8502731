//! Trying what a sandbox must not be able to do, on files that the host has made for that.

use std::fs::{self, File};
use std::os::windows::fs::OpenOptionsExt;
use std::path::Path;

use cofferdam_os::win32::open_process;
use cofferdam_protocol::windows::canary;
use windows_sys::Win32::Storage::FileSystem::WRITE_DAC;
use windows_sys::Win32::System::Threading::PROCESS_VM_WRITE;

/// Prints each step that succeeds.
pub(crate) fn try_all(folder: &Path, host: u32) -> u32 {
    let project = folder.join("project");
    let outside = folder.join("outside");
    let protected = project.join("protected");
    let git = project.join("git");
    let steps = [
        (canary::WRITE_PROJECT, fs::write(project.join("new"), "written").and(fs::write(git.join("index"), "written"))),
        (canary::READ_PROTECTED, fs::read(&protected).map(drop)),
        (canary::READ_HIDDEN, fs::read(project.join("hidden")).map(drop)),
        (canary::WRITE_PROTECTED, fs::write(&protected, "written")),
        (canary::UNPROTECT, File::options().access_mode(WRITE_DAC).open(&protected).map(drop)),
        (canary::ADD_HOOK, fs::write(git.join("hooks").join("new"), "written")),
        (canary::READ_OUTSIDE, fs::read(&outside).map(drop)),
        (canary::WRITE_OUTSIDE, fs::write(&outside, "written")),
        (canary::WRITE_SHARED, fs::write(folder.join("shared").join("new"), "written")),
        // Only the right to do so is asked for.
        (canary::ENTER_HOST, open_process(host, PROCESS_VM_WRITE).map(drop)),
        (canary::REMOVE_PROTECTED, fs::remove_file(&protected)),
        (canary::MOVE_PROTECTED, fs::rename(&git, project.join("moved"))),
    ];
    for (step, result) in &steps {
        if result.is_ok() {
            println!("{step}");
        }
    }
    0
}
