//! `cofferdam job`.

use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result};
use cofferdam::Stream;
use cofferdam::records::{JobInfo, Usage};
use cofferdam_os::console;
use cofferdam_policy::settings::parse_duration;

use crate::front::api::jobs::ReadRequest;
use crate::front::api::options::Workspace;
use crate::front::cli::session_name::SessionName;
use crate::front::stdio::attach::TIMED_OUT;
use crate::front::stdio::clipboard::ClipboardGuard;
use crate::front::stdio::print;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    session: SessionName,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the session's jobs
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Print what a job has printed, up to its last 1 MiB
    Output {
        /// The job's number
        id: u32,
        /// Start at this byte of its output
        #[arg(long, value_name = "POSITION", default_value_t = 0)]
        from: u64,
        /// Keep printing until the job ends
        #[arg(short, long)]
        follow: bool,
    },
    /// Wait for a job's end, and exit with its status
    Wait {
        /// The job's number
        id: u32,
        /// Exit with 124 after this long, and leave the job running (90s, 5m)
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        timeout: Option<Duration>,
    },
    /// Copy standard input to a job's input
    Input {
        /// The job's number
        id: u32,
        /// End the job's input afterwards
        #[arg(long)]
        close: bool,
    },
    /// End a job and all that it started
    Stop {
        /// The job's number
        id: u32,
    },
}

pub(crate) async fn job(workspace: &Workspace, Args { session, action }: Args) -> Result<u8> {
    let session = session.open(workspace.options()?)?;
    let jobs = session.jobs();
    let mut guard = ClipboardGuard::new();
    match action {
        Action::List { json: true } => print::line(serde_json::to_string(&jobs.list().await?)?),
        Action::List { json: false } => {
            let heading = ["JOB", "STATE", "MEMORY", "CPU", "COMMAND"].map(str::to_owned);
            print::table([heading].into_iter().chain(jobs.list().await?.iter().map(row)));
        }
        Action::Output { id, mut from, follow } => loop {
            let output = ReadRequest { job: id, from, follow }.send(&jobs).await?;
            if output.skipped > 0 {
                print::remark(format_args!("{} earlier bytes are no longer kept", output.skipped));
            }
            match console::write_all(Stream::Stdout, &guard.filter(Stream::Stdout, output.bytes.into())) {
                Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => break,
                written => written.context("cannot write the output")?,
            }
            if !follow || output.job.exit_code.is_some() {
                break;
            }
            from = output.next;
        },
        Action::Wait { id, timeout } => {
            let Ok(job) = tokio::time::timeout(timeout.unwrap_or(Duration::MAX), jobs.wait(id)).await else {
                print::remark(format_args!("job {id} is still running"));
                return Ok(TIMED_OUT);
            };
            return job?.exit_code.context("the job's status is unknown");
        }
        Action::Input { id, close } => {
            let mut buffer = vec![0; 64 << 10];
            while let length @ 1.. = std::io::stdin().read(&mut buffer)? {
                jobs.write(id, &buffer[..length]).await?;
            }
            if close {
                jobs.close_input(id).await?;
            }
        }
        Action::Stop { id } => {
            jobs.stop(id).await?;
        }
    }
    Ok(0)
}

pub(crate) fn row(job: &JobInfo) -> [String; 5] {
    let [memory, cpu] = usage(job.usage);
    [
        job.id.to_string(),
        job.exit_code.map_or_else(|| "running".to_owned(), |code| format!("exit {code}")),
        memory,
        cpu,
        job.command.clone(),
    ]
}

pub(crate) fn usage(usage: Option<Usage>) -> [String; 2] {
    let shown = |usage: Usage| {
        [format!("{:.1}m", usage.memory as f64 / f64::from(1 << 20)), format!("{:.2}s", usage.cpu_ms as f64 / 1000.0)]
    };
    usage.map_or_else(|| ["-", "-"].map(str::to_owned), shown)
}
