//! Git's helper: it stands in for `git`, so that git, and only git, can change protected files.
//!
//! It listens to the real git's calls, and asks the host to make those that a mount would refuse. If the host will
//! not, git is ended and all that it did is undone. Where calls cannot be listened to, git does not start if it
//! might need that.

#[cfg(target_os = "linux")]
mod calls;
#[cfg(target_os = "linux")]
mod changes;
mod command_line;
#[cfg(target_os = "linux")]
mod host;
#[cfg(target_os = "linux")]
mod listener;
mod preflight;
#[cfg(target_os = "linux")]
mod programs;
mod say;
mod stash;
#[cfg(target_os = "linux")]
mod supervise;
#[cfg(target_os = "linux")]
mod undo;

use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use cofferdam_protocol::SUPPORT;
use cofferdam_protocol::git::{PLAN, PROGRAMS, Plan, REAL};

use self::command_line::CommandLine;
use self::say::{STOPPED, say};

const NOT_FOUND: u8 = 127;

/// `program` is this program's own path.
pub(crate) fn main(program: &Path) -> ExitCode {
    ExitCode::from(run(program).unwrap_or_else(|error| {
        say(&format!("cannot run git: {error}"));
        if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { STOPPED }
    }))
}

fn run(program: &Path) -> io::Result<u8> {
    #[cfg(target_os = "linux")]
    if std::env::args_os().next().is_some_and(|name| name == programs::PROXY_PATH) {
        return programs::run_proxy();
    }
    let (support, real) = locate(program)?;
    let plan: Plan = postcard::from_bytes(&std::fs::read(support.join(PLAN))?).map_err(io::Error::other)?;
    let mut words = std::env::args_os();
    let name = words.next().unwrap_or_default();
    let mut line = CommandLine::new(words.collect());
    if let Some(folder) = line.use_real_names(&plan) {
        std::env::set_current_dir(folder)?;
    }
    let mut git = Command::new(&real);
    git.arg0(&name).args(&line.words).args(stash::exclusions(&real, &line, &plan)?);
    // As `git-upload-pack`, it serves another git.
    if Path::new(&name).ends_with("git") && !line.only_reads() {
        if plan.is_unsigned && line.makes_commits() {
            say("this will not be signed, since your key is outside the sandbox; to sign it, amend it outside");
        }
        #[cfg(target_os = "linux")]
        match supervise::run(&mut git, &line, &plan.protected, &support.join(PROGRAMS))? {
            supervise::Run::Ended(status) => return Ok(status),
            supervise::Run::AlreadyHelped => return Err(git.exec()),
            supervise::Run::CannotListen => {}
        }
        if let Some(why) = preflight::obstacle(&real, &line, &plan)? {
            say(&format!("git was not started, since {why}"));
            return Ok(STOPPED);
        }
    }
    Err(git.exec())
}

/// The support folder, and the real git.
fn locate(program: &Path) -> io::Result<(PathBuf, PathBuf)> {
    let folder = program.parent().ok_or(io::ErrorKind::NotFound)?;
    if let Some(support) = folder.parent()
        && folder.ends_with(PROGRAMS)
        && support.join(PLAN).exists()
    {
        // The helper is first on `PATH`, so the real git is further along.
        let path = std::env::var_os("PATH").unwrap_or_default();
        let others = std::env::split_paths(&path).chain(["/usr/local/bin".into(), "/usr/bin".into()]);
        // A script in git's place may look for the next one on `PATH` too.
        let is_other = |git: &PathBuf| git.is_file() && git.canonicalize().is_ok_and(|real| real != program);
        let real = others.map(|folder| folder.join("git")).find(is_other).ok_or(io::ErrorKind::NotFound)?;
        return Ok((support.into(), real));
    }
    // The helper is mounted over git, and the real one is kept in the support folder.
    let real = Path::new(SUPPORT).join(REAL).join(program.strip_prefix("/").unwrap_or(program));
    Ok((SUPPORT.into(), real))
}
