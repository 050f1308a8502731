//! A project with a home and a state folder of its own.

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use libtest_mimic::Trial;

/// `trials![CONDITION => case, …; …]`. A case whose condition does not hold is ignored.
macro_rules! trials {
    ($($condition:expr => $($case:ident),+);+ $(;)?) => {
        pub fn trials() -> Vec<libtest_mimic::Trial> {
            let area = module_path!().rsplit("::").next().unwrap();
            vec![$($(crate::support::trial(area, stringify!($case), $case, $condition)),+),+]
        }
    };
}
pub(crate) use trials;

pub fn trial(area: &str, name: &str, case: fn(&Fixture), can_run: bool) -> Trial {
    let run = move || {
        case(&Fixture::new());
        Ok(())
    };
    Trial::test(format!("{area}::{name}"), run).with_ignored_flag(!can_run)
}

pub fn is_wine() -> bool {
    env::var_os("COFFERDAM_TEST_WINE").is_some()
}

pub fn eventually(what: &str, holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(60), "it never came true that {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub struct Fixture {
    pub home: PathBuf,
    pub project: PathBuf,
    _folder: tempfile::TempDir,
}

impl Fixture {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let real = folder.path().canonicalize().unwrap();
        let root = PathBuf::from(real.to_str().unwrap().trim_start_matches(r"\\?\"));
        let (home, project) = (root.join("home"), root.join(r"home\My Project"));
        fs::create_dir_all(&project).unwrap();
        Self { home, project, _folder: folder }
    }

    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.project.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.project.join(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn names(&self) -> Vec<String> {
        let entries = self.project.read_dir().unwrap();
        let mut names: Vec<_> = entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Whether the helper that has been given this file still lives.
    pub fn is_held(&self, name: &str) -> bool {
        assert!(self.project.join(format!("{name}.held")).exists(), "{name} was never held");
        fs::File::open(self.project.join(name)).unwrap().try_lock().is_err()
    }

    pub fn state(&self) -> PathBuf {
        self.home.join(r"AppData\Local\cofferdam")
    }

    /// It would find no engine unless it is given one.
    pub fn variables(&self) -> Vec<(String, String)> {
        let kept = ["SystemRoot", "PATH", "ComSpec", "PATHEXT", "OS"].map(|name| (name, env::var(name).unwrap()));
        let text = |path: PathBuf| path.into_os_string().into_string().unwrap();
        let own = [
            ("USERPROFILE", text(self.home.clone())),
            ("LOCALAPPDATA", text(self.home.join(r"AppData\Local"))),
            ("DOCKER_HOST", "npipe:////./pipe/cofferdam-test-none".into()),
            ("CONTAINER_HOST", "npipe:////./pipe/cofferdam-test-none".into()),
        ];
        kept.into_iter().chain(own).map(|(name, value)| (name.to_owned(), value)).collect()
    }

    pub fn cofferdam(&self, arguments: &[&str]) -> Call {
        // Cargo names it as the machine that built it does.
        let mut command = Command::new(std::path::absolute(env!("CARGO_BIN_EXE_cofferdam")).unwrap());
        command.args(arguments).env_clear().envs(self.variables()).current_dir(&self.project);
        Call { command, input: None }
    }

    /// `action` is `run` or `exec`, with its options.
    pub fn helper(&self, action: &[&str], words: &[&str]) -> Call {
        let program = env::current_exe().unwrap();
        self.cofferdam(&[action, &["--", program.to_str().unwrap(), "helper"], words].concat())
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        if self.state().join("sockets").exists() {
            self.cofferdam(&["stop", "--all"]).done();
        }
        let sessions = self.state().join("sessions").read_dir().into_iter().flatten();
        let left: Vec<_> = sessions.map(|it| it.unwrap().path()).filter(|path| path.is_dir()).collect();
        assert!(left.is_empty() || std::thread::panicking(), "sessions are left: {left:?}");
    }
}

pub struct Call {
    pub command: Command,
    input: Option<Vec<u8>>,
}

#[derive(Debug)]
pub struct Done {
    pub status: i32,
    pub bytes: Vec<u8>,
    pub errors: String,
}

impl Call {
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn input(self, bytes: &[u8]) -> Self {
        Self { input: Some(bytes.to_owned()), ..self }
    }

    /// Also waits for every process that has its output.
    pub fn done(mut self) -> Done {
        let input = if self.input.is_some() { Stdio::piped() } else { Stdio::null() };
        let mut child = self.command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        if let Some((mut pipe, bytes)) = child.stdin.take().zip(self.input) {
            std::thread::spawn(move || pipe.write_all(&bytes));
        }
        let output = child.wait_with_output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr).into_owned();
        Done { status: output.status.code().unwrap(), bytes: output.stdout, errors }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        let done = self.done();
        assert_eq!(done.status, 0, "{}{}", done.text(), done.errors);
        done.text()
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Returns all that it said.
    #[track_caller]
    pub fn fails(self, status: i32, with: &str) -> String {
        let done = self.done();
        assert!(done.status == status && done.errors.contains(with), "{}: {}{}", done.status, done.text(), done.errors);
        done.errors
    }
}

impl Done {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).replace("\r\n", "\n")
    }
}
