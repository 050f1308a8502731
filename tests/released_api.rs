//! A program that uses every public item of the released library, and so must keep compiling as it is.
//!
//! A release adds its new items here. No line is changed or removed.

#![allow(dead_code, reason = "compiling is the check")]
#![allow(clippy::type_complexity, reason = "signatures are spelt out")]

use std::ffi::OsString;
use std::fmt::{Debug, Display};
use std::num::{NonZeroU16, NonZeroU32};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use bytes::Bytes;
use cofferdam::{
    Access, Activity, Agent, Audience, AuditLog, BuildOptions, Command, Configuration, Controller, Cpus, Decision,
    Denial, DenialKind, Domain, Error, ErrorKind, Event, Execution, ExecutionPolicy, Explanation, Fallback,
    GlobalSandboxOptions as Options, Grant, Holder, HookCall, HostAlias, JobInfo, JobOutput, Jobs, LogEntry,
    McpProfile, McpServer, Memory, Mode, NamedSession, Network, Notice, NoticeKind, Outcome, Output, Progress,
    ProviderChoice, ProviderKind, Pruned, Publication, Reason, Result, Rules, Session, SessionInfo, Setting, Signal,
    Skipped, Stdin, Stream, TerminalSize, ToolCall, Trust, Usage, User, Verdict,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

fn any<T>() -> T {
    unreachable!("only its type is used")
}

/// An argument of the form `impl Trait` gets a type of which no more is known, so that its bound cannot narrow.
fn functions<P, S, V, Os, Os2, Words, Pairs, Choice, Observer>()
where
    P: Into<PathBuf>,
    S: Into<String>,
    V: Into<Value>,
    Os: Into<OsString>,
    Os2: Into<OsString>,
    Words: IntoIterator<Item = Os>,
    Pairs: IntoIterator<Item = (Os, Os2)>,
    Choice: Into<ProviderChoice>,
    Observer: Fn(Notice) + Send + Sync + 'static,
{
    macro_rules! have_signatures {
        ($($function:path: $signature:ty;)+) => { $(let _: $signature = $function;)+ };
    }
    have_signatures! {
        Agent::settings_file: fn(Agent, &Path) -> PathBuf;
        Agent::install: fn(Agent, &Path, &str) -> Result<bool>;
        Agent::project_variable: fn(Agent) -> String;

        AuditLog::open: fn(&Options) -> Result<AuditLog>;
        AuditLog::next_entry: fn(&mut AuditLog) -> Result<Option<LogEntry>>;

        Command::new: fn(Os) -> Command;
        Command::shell: fn(Os) -> Command;
        Command::interactive_shell: fn() -> Command;
        Command::args: fn(Command, Words) -> Command;
        Command::cwd: fn(Command, P) -> Command;
        Command::piped_stdin: fn(Command) -> Command;
        Command::terminal: fn(Command, TerminalSize) -> Command;
        Command::timeout: fn(Command, Duration) -> Command;
        Command::policy: fn(Command, ExecutionPolicy) -> Command;
        Command::output_limit: fn(Command, usize) -> Command;
        Command::in_shell: fn(Command, &str) -> Command;
        Command::as_tool: fn(Command, &str, Value) -> Command;
        Command::can_ask: fn(Command) -> Command;
        Command::approved: fn(Command) -> Command;
        Command::declined: fn(Command) -> Command;

        Configuration::load: fn(&Options) -> Result<Configuration>;
        Configuration::values: fn(&Configuration) -> Vec<(&'static str, Setting)>;
        Configuration::files: fn(&Configuration) -> Vec<PathBuf>;
        Configuration::skipped: fn(&Configuration) -> &[Skipped];
        Configuration::trust: fn(&Configuration) -> Trust;
        Configuration::grants: fn(&Configuration) -> Vec<Grant>;
        Configuration::approve: fn(&Configuration) -> Result<()>;
        Configuration::revoke: fn(&Options) -> Result<bool>;

        Controller::signal: fn(&Controller, Signal);
        Controller::resize: fn(&Controller, TerminalSize);
        Controller::close: fn(&Controller, Stream);
        Controller::cancel: fn(&Controller);

        Cpus::new: fn(f64) -> Result<Cpus>;
        Cpus::count: fn(Cpus) -> f64;
        Error::kind: fn(&Error) -> ErrorKind;
        Error::remedy: fn(&Error) -> Option<&str>;
        Execution::stdin: fn(&mut Execution) -> Option<Stdin>;
        Execution::controller: fn(&Execution) -> Controller;

        ExecutionPolicy::new: fn() -> ExecutionPolicy;
        ExecutionPolicy::allow_read: fn(ExecutionPolicy, P) -> ExecutionPolicy;
        ExecutionPolicy::allow_write: fn(ExecutionPolicy, P) -> ExecutionPolicy;
        ExecutionPolicy::forbid: fn(ExecutionPolicy, P) -> ExecutionPolicy;
        ExecutionPolicy::forbid_matching: fn(ExecutionPolicy, P, &str) -> ExecutionPolicy;
        ExecutionPolicy::forbid_gitignored: fn(ExecutionPolicy) -> ExecutionPolicy;
        ExecutionPolicy::protect: fn(ExecutionPolicy, P) -> ExecutionPolicy;
        ExecutionPolicy::protect_matching: fn(ExecutionPolicy, P, &str) -> ExecutionPolicy;
        ExecutionPolicy::read_only: fn(ExecutionPolicy) -> ExecutionPolicy;
        ExecutionPolicy::network: fn(ExecutionPolicy, Network) -> ExecutionPolicy;
        ExecutionPolicy::allow_domain: fn(ExecutionPolicy, Domain) -> ExecutionPolicy;
        ExecutionPolicy::deny_domain: fn(ExecutionPolicy, Domain) -> ExecutionPolicy;
        ExecutionPolicy::allow_host_port: fn(ExecutionPolicy, NonZeroU16) -> ExecutionPolicy;
        ExecutionPolicy::add_host: fn(ExecutionPolicy, HostAlias) -> ExecutionPolicy;
        ExecutionPolicy::publish: fn(ExecutionPolicy, Publication) -> ExecutionPolicy;
        ExecutionPolicy::env: fn(ExecutionPolicy, Os, Os2) -> ExecutionPolicy;
        ExecutionPolicy::pass_env: fn(ExecutionPolicy, Os) -> ExecutionPolicy;
        ExecutionPolicy::remove_env: fn(ExecutionPolicy, Os) -> ExecutionPolicy;

        Options::new: fn(P) -> Options;
        Options::in_current_folder: fn() -> Result<Options>;
        Options::with_settings: fn(Options) -> Options;
        Options::settings_file: fn(Options, P) -> Options;
        Options::policy_file: fn(Options, P) -> Options;
        Options::mode: fn(Options, Mode) -> Options;
        Options::variables: fn(Options, Pairs) -> Options;
        Options::provider: fn(Options, Choice) -> Options;
        Options::fallback: fn(Options, Fallback) -> Options;
        Options::memory: fn(Options, Memory) -> Options;
        Options::cpus: fn(Options, Cpus) -> Options;
        Options::pids: fn(Options, NonZeroU32) -> Options;
        Options::sandbox: fn(Options) -> Options;
        Options::image: fn(Options, S) -> Options;
        Options::build_network: fn(Options, Network) -> Options;
        Options::build_now: fn(Options) -> Options;
        Options::user: fn(Options, User) -> Options;
        Options::timeout: fn(Options, Duration) -> Options;
        Options::policy: fn(Options, ExecutionPolicy) -> Options;
        Options::with_workspace: fn(Options, P) -> Options;
        Options::workspace: fn(&Options) -> &Path;

        Holder::new: fn(P, Words) -> Holder;

        HookCall::parse: fn(Agent, &[u8]) -> Result<HookCall>;
        HookCall::cwd: fn(&HookCall) -> Option<&Path>;
        HookCall::answer: fn(&HookCall, &Options, &[String]) -> Result<String>;

        McpProfile::confine: fn(McpProfile, Options) -> Result<(Options, Vec<Notice>)>;
        McpServer::named: fn(&str, &Options) -> Result<McpServer>;
        McpServer::with_variables: fn(&McpServer, Options) -> Options;
        Memory::from_bytes: fn(u64) -> Result<Memory>;
        Memory::bytes: fn(Memory) -> u64;
        NamedSession::new: fn(Options, &str, Holder, Observer) -> Result<NamedSession>;
        NamedSession::jobs: fn(&NamedSession) -> Jobs<'_>;
        Outcome::success: fn(&Outcome) -> bool;

        Rules::load: fn(&Options) -> Result<Rules>;
        Rules::notices: fn(&Rules) -> &[Notice];
        Rules::mode: fn(&Rules) -> Mode;
        Rules::describe: fn(&Rules, &str) -> Option<String>;
        Rules::check_shell: fn(&Rules, &str, Mode, Audience) -> Verdict;
        Rules::check_tool: fn(&Rules, &ToolCall, Mode, Audience) -> Verdict;

        Session::jobs: fn(&Session) -> Jobs<'_>;
        Session::info: fn(&Session) -> &SessionInfo;
        Session::list: fn(&Options) -> Result<Vec<SessionInfo>>;

        TerminalSize::new: fn(u16, u16) -> TerminalSize;

        ToolCall::new: fn(S, Value) -> ToolCall;
        ToolCall::mcp_server: fn(ToolCall, S) -> ToolCall;
        ToolCall::subagent: fn(ToolCall, S) -> ToolCall;
        ToolCall::annotation: fn(ToolCall, S, V) -> ToolCall;

        cofferdam::explain_host: fn(&Options, &str) -> Result<Explanation>;
        cofferdam::explain_path: fn(&Options, &Path) -> Result<Explanation>;
        cofferdam::parse_duration: fn(&str) -> Result<Duration>;
    }
}

fn async_functions<Observer: Fn(Notice) + Send + Sync + 'static>() {
    fn can_be_spawned<T>(_: impl Future<Output = T> + Send) {}
    macro_rules! give_futures_that_are_send {
        ($($function:path: fn($($argument:ty),*) -> $output:ty;)+) => {
            $(can_be_spawned::<$output>($function($(any::<$argument>()),*));)+
        };
    }
    give_futures_that_are_send! {
        Execution::next: fn(&mut Execution) -> Option<Event>;
        Execution::wait: fn(Execution) -> Result<Outcome>;
        Execution::output: fn(Execution) -> Result<Output>;

        Holder::serve: fn() -> Result<()>;

        Jobs::start: fn(&Jobs, Command) -> Result<JobInfo>;
        Jobs::list: fn(&Jobs) -> Result<Vec<JobInfo>>;
        Jobs::read: fn(&Jobs, u32, u64) -> Result<JobOutput>;
        Jobs::write: fn(&Jobs, u32, &[u8]) -> Result<()>;
        Jobs::close_input: fn(&Jobs, u32) -> Result<()>;
        Jobs::stop: fn(&Jobs, u32) -> Result<JobInfo>;

        NamedSession::start: fn(&NamedSession) -> Result<()>;
        NamedSession::spawn: fn(&NamedSession, Command) -> Result<Execution>;
        NamedSession::stop: fn(&NamedSession) -> Result<bool>;
        NamedSession::stop_all: fn(&Options, Observer) -> Result<usize>;
        NamedSession::activity: fn(&Options, &SessionInfo) -> Option<Activity>;

        Session::start: fn(Options) -> Result<Session>;
        Session::start_observed: fn(Options, Observer) -> Result<Session>;
        Session::run: fn(&Session, Command) -> Result<Output>;
        Session::spawn: fn(&Session, Command) -> Result<Execution>;
        Session::close: fn(Session) -> Vec<Notice>;

        Stdin::write: fn(&mut Stdin, &[u8]) -> std::io::Result<()>;

        cofferdam::build: fn(Options, BuildOptions, Observer) -> Result<String>;
        cofferdam::prune: fn(&Options) -> Result<Pruned>;
        cofferdam::sweep: fn(&Options) -> Result<Pruned>;
    }
}

fn fields() {
    macro_rules! have_fields {
        ($($owner:ident { $($field:ident: $type:ty),+ })+) => {
            $($(let _: fn($owner) -> $type = |owner| owner.$field;)+)+
        };
    }
    have_fields! {
        Activity { usage: Option<Usage>, jobs: Vec<JobInfo> }
        BuildOptions { variant: Option<String>, pull: bool, no_cache: bool }
        Denial { kind: DenialKind, target: String, rule: String, remedy: String }
        Explanation { target: String, access: Access, rule: String, origin: String, remedy: Option<String> }
        Grant { origin: String, description: String }
        JobInfo { id: u32, command: String, exit_code: Option<u8>, usage: Option<Usage> }
        JobOutput { bytes: Vec<u8>, next: u64, skipped: u64, job: JobInfo }
        LogEntry {
            version: u32, time: String, session: String, workspace: String, provider: Option<ProviderKind>,
            command: String, verdict: Decision, rule: Option<String>, exit_code: Option<u8>, reason: Option<Reason>,
            duration_ms: u64, denials: Vec<Denial>
        }
        McpServer { program: String, arguments: Vec<String>, variables: Vec<(String, String)>, profile: McpProfile }
        Notice { kind: NoticeKind, message: String, progress: Option<Progress> }
        Outcome { exit_code: u8, reason: Reason, duration: Duration, provider: ProviderKind, denials: Vec<Denial> }
        Output { outcome: Outcome, stdout: Vec<u8>, stderr: Vec<u8>, truncated: bool, notices: Vec<Notice> }
        Progress { layer: String, done: u64, total: u64 }
        Pruned { sessions: usize, containers: usize, images: usize, kept: Vec<PathBuf> }
        SessionInfo {
            name: Option<String>, id: String, workspace: PathBuf, provider: ProviderKind, image: Option<String>,
            pid: u32, started: String
        }
        Setting { value: Value, origin: String, items: Vec<Setting> }
        Skipped { origin: String, what: String, why: String }
        TerminalSize { rows: u16, columns: u16 }
        Usage { memory: u64, cpu_ms: u64 }
        Verdict { decision: Decision, rule: Option<String>, message: Option<String>, part: Option<String> }
    }
}

fn variants() {
    macro_rules! have_variants {
        ($($owner:ident { $($variant:ident $(($($type:ty),+))?),+ })+) => {
            $($(let _: $owner = $owner::$variant $(($(any::<$type>()),+))?;)+)+
        };
    }
    have_variants! {
        Access { ReadWrite, ReadOnly, Private, Allowed, Forbidden }
        Agent { Gemini, Qwen, Claude }
        Audience { Interactive, Headless }
        Decision { Allow, AskUser, Deny }
        DenialKind { Path, Network, Command }
        ErrorKind { InvalidInput, Settings, Unavailable, Unenforceable, Image, Conflict, NeedsApproval, Lost, Io }
        Event { Output(Stream, Bytes), Notice(Notice) }
        Fallback { Fail, Os }
        McpProfile { Restricted, Network }
        Mode { Default, AutoEdit, Yolo, Plan }
        Network { None, Allowlist, Open, Host, Named(String) }
        NoticeKind { Info, Warning, Hint, Progress }
        ProviderChoice { Auto, On, Os, Only(ProviderKind) }
        ProviderKind { Docker, Podman, Bwrap, Linux, Seatbelt, None }
        Reason { Exited, Signaled, Timeout, OutOfMemory, Denied, Cancelled, Lost }
        Signal { Hangup, Interrupt, Quit, Terminate, User1, User2 }
        Stream { Stdout, Stderr }
        Trust { NotNeeded, Untrusted, Changed, Trusted }
        User { Root, Ids(u32, u32) }
    }
}

fn traits() {
    macro_rules! implement {
        ($([$($bound:tt)+] $($type:ty),+;)+) => {
            $({
                fn implements<T: $($bound)+>() {}
                $(implements::<$type>();)+
            })+
        };
    }
    implement! {
        [Send + Sync + Unpin + Debug] Access, Activity, Agent, Audience, AuditLog, BuildOptions, Command, Configuration,
            Controller, Cpus, Decision, Denial, DenialKind, Domain, Error, ErrorKind, Event, Execution, ExecutionPolicy,
            Explanation, Fallback, Options, Grant, Holder, HookCall, HostAlias, JobInfo, JobOutput, Jobs<'_>, LogEntry,
            McpProfile, McpServer, Memory, Mode, NamedSession, Network, Notice, NoticeKind, Outcome, Output, Progress,
            ProviderChoice, ProviderKind, Pruned, Publication, Reason, Rules, Session, SessionInfo, Setting, Signal,
            Skipped, Stdin, Stream, TerminalSize, ToolCall, Trust, Usage, User, Verdict;
        [UnwindSafe + RefUnwindSafe] Access, Activity, Agent, Audience, AuditLog, BuildOptions, Command, Configuration,
            Controller, Cpus, Decision, Denial, DenialKind, Domain, Error, ErrorKind, Event, Execution, ExecutionPolicy,
            Explanation, Fallback, Options, Grant, Holder, HookCall, HostAlias, JobInfo, JobOutput, LogEntry,
            McpProfile, McpServer, Memory, Mode, Network, Notice, NoticeKind, Outcome, Output, Progress, ProviderChoice,
            ProviderKind, Pruned, Publication, Reason, Rules, SessionInfo, Setting, Signal, Skipped, Stdin, Stream,
            TerminalSize, ToolCall, Trust, Usage, User, Verdict;
        [Clone] Access, Activity, Agent, Audience, BuildOptions, Command, Configuration, Controller, Cpus, Decision,
            Denial, DenialKind, Domain, Error, ErrorKind, Event, ExecutionPolicy, Explanation, Fallback, Options, Grant,
            Holder, HookCall, HostAlias, JobInfo, JobOutput, LogEntry, McpProfile, McpServer, Memory, Mode,
            NamedSession, Network, Notice, NoticeKind, Outcome, Output, Progress, ProviderChoice, ProviderKind, Pruned,
            Publication, Reason, SessionInfo, Setting, Signal, Skipped, Stream, TerminalSize, ToolCall, Trust, Usage,
            User, Verdict;
        [Copy] Access, Agent, Audience, Cpus, Decision, DenialKind, ErrorKind, Fallback, McpProfile, Memory, Mode,
            NoticeKind, ProviderChoice, ProviderKind, Publication, Reason, Signal, Stream, TerminalSize, Trust, Usage,
            User;
        [PartialEq] Access, Activity, Agent, Audience, Cpus, Decision, Denial, DenialKind, Domain, Error, ErrorKind,
            Event, ExecutionPolicy, Explanation, Fallback, Grant, HostAlias, JobInfo, JobOutput, LogEntry, McpProfile,
            Memory, Mode, Network, Notice, NoticeKind, Outcome, Output, Progress, ProviderChoice, ProviderKind, Pruned,
            Publication, Reason, SessionInfo, Setting, Signal, Skipped, Stream, TerminalSize, Trust, Usage, User,
            Verdict;
        [Eq] Access, Agent, Audience, Cpus, Decision, Denial, DenialKind, Domain, Error, ErrorKind, Explanation,
            Fallback, Grant, HostAlias, McpProfile, Memory, Mode, Network, Notice, NoticeKind, Progress, ProviderChoice,
            ProviderKind, Pruned, Publication, Reason, Signal, Skipped, Stream, TerminalSize, Trust, Usage, User,
            Verdict;
        [Serialize] Access, Activity, Audience, Command, Cpus, Decision, Denial, DenialKind, Domain, Error, ErrorKind,
            ExecutionPolicy, Explanation, Fallback, Options, Grant, HostAlias, JobInfo, JobOutput, LogEntry, Memory,
            Mode, Network, Notice, NoticeKind, Outcome, Progress, ProviderChoice, ProviderKind, Publication, Reason,
            SessionInfo, Setting, Signal, Skipped, Stream, TerminalSize, Trust, Usage, User, Verdict;
        [Default] Activity, BuildOptions, ExecutionPolicy, McpProfile, Mode, Pruned, Usage;
        [DeserializeOwned] Activity, Audience, Command, Cpus, Decision, Denial, DenialKind, Domain, Error, ErrorKind,
            ExecutionPolicy, Fallback, Options, HostAlias, JobInfo, JobOutput, LogEntry, Memory, Mode, Network, Notice,
            NoticeKind, Outcome, Progress, ProviderChoice, ProviderKind, Publication, Reason, SessionInfo, Signal,
            Stream, TerminalSize, Usage, User, Verdict;
        [FromStr<Err = Error>] Agent, Cpus, Decision, Domain, Fallback, HostAlias, McpProfile, Memory, Mode, Network,
            ProviderChoice, Publication, User;
        [Display] Agent, Cpus, Decision, Domain, Error, Fallback, HostAlias, Memory, Mode, Network, Notice,
            ProviderChoice, ProviderKind, Publication, User;
        [PartialOrd] Cpus, Decision, Memory;
        [Ord] Cpus, Decision, Memory;
        [std::error::Error] Error;
        [From<ProviderKind>] ProviderChoice;
    }
}

fn result<T, E>(ours: Result<T>, other: Result<T, E>) -> (std::result::Result<T, Error>, std::result::Result<T, E>) {
    (ours, other)
}

#[test]
fn constants_and_defaults_keep_their_values() {
    let constants: (usize, &'static str) = (HookCall::MAX_INPUT, NamedSession::DEFAULT);
    assert_eq!(constants, (64 << 20, "default"));
    assert_eq!((Mode::default(), McpProfile::default()), (Mode::Default, McpProfile::Restricted));
    assert!(Decision::Allow < Decision::AskUser && Decision::AskUser < Decision::Deny);
}

#[test]
fn variants_keep_their_names_in_json() {
    macro_rules! are_named {
        ($($owner:ident { $($variant:ident: $name:literal),+ })+) => {
            $($(assert_eq!(json!($owner::$variant), $name);)+)+
        };
    }
    are_named! {
        Access {
            ReadWrite: "read_write", ReadOnly: "read_only", Private: "private", Allowed: "allowed",
            Forbidden: "forbidden"
        }
        Decision { Allow: "allow", AskUser: "ask_user", Deny: "deny" }
        DenialKind { Path: "path", Network: "network", Command: "command" }
        ProviderKind {
            Docker: "docker", Podman: "podman", Bwrap: "bwrap", Linux: "linux", Seatbelt: "seatbelt", None: "none"
        }
        Reason {
            Exited: "exited", Signaled: "signaled", Timeout: "timeout", OutOfMemory: "out_of_memory", Denied: "denied",
            Cancelled: "cancelled", Lost: "lost"
        }
        Trust { NotNeeded: "not_needed", Untrusted: "untrusted", Changed: "changed", Trusted: "trusted" }
    }
}
