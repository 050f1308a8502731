//! A call that is being put together, and what came of it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::Running;
use super::terminal::Terminal;

/// A program with its arguments and whole environment. Nothing runs until it is consumed.
#[derive(Clone)]
#[must_use]
pub struct Call {
    argv: Vec<OsString>,
    image: Option<String>,
    /// `-c …` or `-- …`, which must follow every option.
    tail: Vec<OsString>,
    env: BTreeMap<String, OsString>,
    dir: PathBuf,
    stdin: Vec<u8>,
}

impl Call {
    pub(super) fn new(argv: Vec<OsString>, dir: &Path) -> Self {
        Self { argv, image: None, tail: Vec::new(), env: BTreeMap::new(), dir: dir.into(), stdin: Vec::new() }
    }

    pub(super) fn tail(mut self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.tail.extend(words.into_iter().map(|word| word.as_ref().into()));
        self
    }

    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.argv.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// An option with a value.
    pub fn opt(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.args([name.as_ref(), value.as_ref()])
    }

    /// Gives each name the address of the host's loopback, so that no resolver is asked.
    pub fn loopback_names(self, names: &[&str]) -> Self {
        names.iter().fold(self, |call, name| call.opt("--add-host", format!("{name}:127.0.0.1")))
    }

    pub fn image(mut self, image: &str) -> Self {
        self.image = Some(image.into());
        self
    }

    /// Leaves out the target's `--image`.
    pub fn without_image(mut self) -> Self {
        self.image = None;
        self
    }

    /// With `--provider none`: the control of a test that something cannot be done.
    pub fn unconfined(self) -> Self {
        self.without_image().opt("--provider", "none")
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.insert(name.into(), value.as_ref().into());
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.env.remove(name);
        self
    }

    /// The folder in which the caller stands.
    pub fn dir(mut self, dir: impl AsRef<Path>) -> Self {
        self.dir.push(dir);
        self
    }

    /// What [`Call::output`] sends before it closes the input.
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.stdin = bytes.into();
        self
    }

    /// Puts a program in front that ends by executing the rest of its arguments.
    pub fn through(mut self, wrapper: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.argv.splice(..0, wrapper.into_iter().map(|word| word.as_ref().into()));
        self
    }

    fn words(&self) -> impl Iterator<Item = &OsStr> {
        let image = self.image.iter().flat_map(|image| ["--image", image]).map(OsStr::new);
        let [argv, tail] = [&self.argv, &self.tail].map(|words| words.iter().map(OsString::as_os_str));
        argv.chain(image).chain(tail)
    }

    pub fn command(&self) -> Command {
        let mut words = self.words();
        let mut command = Command::new(words.next().expect("a call has a program"));
        command.args(words).env_clear().envs(&self.env).current_dir(&self.dir);
        command
    }

    /// Starts it, with its input open and its output collected.
    pub fn spawn(self) -> Running {
        self.spawn_to(Stdio::piped())
    }

    /// Starts it with a stdout of the caller's own.
    pub fn spawn_to(self, stdout: impl Into<Stdio>) -> Running {
        Running::start(&self, [Stdio::piped(), stdout.into(), Stdio::piped()])
    }

    /// Starts it on a new terminal.
    pub fn terminal(self) -> Terminal {
        Terminal::start(self)
    }

    /// Runs it to its end.
    #[track_caller]
    pub fn output(mut self) -> Output {
        let input = std::mem::take(&mut self.stdin);
        let mut running = self.spawn();
        running.send_last(input);
        running.finish()
    }

    /// Expects that exit status.
    #[track_caller]
    pub fn exits(self, code: i32) -> Output {
        self.output().exited(code)
    }

    /// Expects a time-out to end it after it has printed `text`. A slow machine gets longer limits.
    #[track_caller]
    pub fn times_out_after(self, text: &str) -> Output {
        let attempt = |seconds: u32| self.clone().opt("--timeout", format!("{seconds}s")).exits(124);
        [1, 4, 16].into_iter().map(attempt).find(|output| output.stdout.contains(text)).expect("it never printed")
    }

    /// Expects success, and returns stdout.
    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0).stdout
    }

    /// Expects the command itself to fail: a sandbox that did not start proves nothing.
    #[track_caller]
    pub fn fails(self) -> Output {
        let (has_a_copy, output) = (self.has_a_copy(), self.output());
        let is_held_back = has_a_copy && output.code == 125 && output.stderr.contains("was held back");
        assert!((1..124).contains(&output.code) || is_held_back, "expected the command to fail\n{output}");
        output
    }

    /// Expects the command to fail on a forbidden path, having printed nothing of it.
    #[track_caller]
    pub fn forbidden(self) -> Output {
        // A copy of the project lacks it.
        let lacking = if self.has_a_copy() { "No such file" } else { "Permission denied" };
        let output = self.fails_with(&["Permission denied", lacking]);
        assert!(output.stdout.is_empty(), "expected no stdout\n{output}");
        output
    }

    /// Expects the command to fail on a path that it may not change.
    #[track_caller]
    pub fn protected(self) -> Output {
        if !self.has_a_copy() {
            return self.fails_with(&["Read-only file system", "Device or resource busy"]);
        }
        // In a copy of the project the write succeeds, and does not come back.
        let output = self.output();
        let signs = ["was held back", "Read-only file system", "Permission denied"];
        assert!(
            output.code != 0 && signs.iter().any(|sign| output.stderr.contains(sign)),
            "expected a refusal\n{output}"
        );
        output
    }

    fn has_a_copy(&self) -> bool {
        self.env.keys().any(|name| name == "COFFERDAM_SYNC" || name == "KUBECONFIG")
    }

    #[track_caller]
    fn fails_with(self, errors: &[&str]) -> Output {
        // Seatbelt has one error for everything.
        let errors = if cfg!(target_os = "macos") { &["Operation not permitted"] } else { errors };
        let output = self.fails();
        assert!(errors.iter().any(|error| output.stderr.contains(error)), "expected one of {errors:?}\n{output}");
        output
    }

    /// Expects exit 125 with nothing on stdout, a message that contains `cause`, and a remedy.
    #[track_caller]
    pub fn refused(self, cause: &str) -> Output {
        let output = self.exits(125).says(cause);
        let has_remedy = output.stderr.lines().any(|line| line.starts_with("  remedy: "));
        assert!(has_remedy, "expected a remedy\n{output}");
        assert!(output.stdout.is_empty(), "expected no stdout\n{output}");
        output
    }

    /// Adds `--json`, expects that exit status, and returns the one value printed.
    #[track_caller]
    pub fn json(self, code: i32) -> serde_json::Value {
        self.args(["--json"]).exits(code).json()
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&shell_words::join(self.words().map(OsStr::to_string_lossy)))
    }
}

/// What a finished call did. It prints as a report for a failed assertion.
pub struct Output {
    pub(super) call: String,
    /// As a shell reports it: 128+N after signal N.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    pub stdout_bytes: Vec<u8>,
    pub stderr_bytes: Vec<u8>,
}

impl Output {
    #[track_caller]
    pub fn exited(self, code: i32) -> Self {
        assert!(self.code == code, "expected exit {code}\n{self}");
        self
    }

    /// Expects a message of Cofferdam's own that contains `text`, in any letter case.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let message = self.stderr.split_once("cofferdam: ").unwrap_or_default().1;
        let found = !message.is_empty() && message.to_lowercase().contains(&text.to_lowercase());
        assert!(found, "expected a message with {text:?}\n{self}");
        self
    }

    /// The lines of stderr that are marked as hints.
    pub fn hints(&self) -> Vec<&str> {
        self.stderr.lines().filter(|line| line.starts_with("cofferdam: hint: ")).collect()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}\n{self}"))
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "$ {}\nexit {}", self.call, self.code)?;
        write!(f, "--- stdout\n{:.2000}\n--- stderr\n{:.2000}", self.stdout, self.stderr)
    }
}
