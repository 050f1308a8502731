//! `-v` and `COFFERDAM_LOG`: the library's trace, on standard error.

use std::io::{self, Write};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::time::Uptime;
use tracing_subscriber::layer::SubscriberExt;

use crate::front::stdio::print;

const VARIABLE: &str = "COFFERDAM_LOG";

#[derive(Default, clap::Args)]
pub(crate) struct Verbosity {
    /// Show each decision and its time; twice for every step. COFFERDAM_LOG=debug or trace does the same
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    verbose: u8,
}

impl Verbosity {
    pub(crate) fn start_tracing(&self) {
        let asked = std::env::var_os(VARIABLE).unwrap_or_default();
        let level = match (self.verbose, asked.to_string_lossy().trim().to_ascii_lowercase().as_str()) {
            (2.., _) | (_, "trace" | "2") => LevelFilter::TRACE,
            (1, _) | (_, "debug" | "1" | "true") => LevelFilter::DEBUG,
            (_, "warn" | "info") => LevelFilter::WARN,
            (_, "" | "0" | "off" | "false" | "error") => return,
            (_, other) => return print::remark(format_args!("warning: {VARIABLE} is {other:?}; write debug or trace")),
        };
        let lines =
            tracing_subscriber::fmt::layer().with_timer(Uptime::default()).with_level(false).with_writer(|| Remarks);
        // Other crates' traces could hold what ours redacts.
        let subscriber =
            tracing_subscriber::registry().with(Targets::new().with_target("cofferdam", level)).with(lines);
        if let Err(error) = tracing::subscriber::set_global_default(subscriber) {
            print::remark(format_args!("warning: cannot trace: {error}"));
        }
    }
}

struct Remarks;

impl Write for Remarks {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        print::remark(format_args!("trace: {}", String::from_utf8_lossy(line).trim().replace("cofferdam::", "")));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
