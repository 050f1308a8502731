//! What a session captures of a running command: its refused connections, and the end of its error output.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use cofferdam_base::notice::{Goal, Notice, Observer};
use cofferdam_base::remedy::Remedy;
use cofferdam_base::tasks::locked;
use cofferdam_policy::settings::Domain;
use cofferdam_protocol::{Input, ShellState};

use super::denials;
use crate::command::Command;
use crate::command::execution::{Sink, Stream, Update};
use crate::outcome::Denial;
use crate::sandbox::Watcher;

const MAX_REFUSALS: usize = 32;

/// Who is told of a refusal, which decides what they can do about it.
#[derive(Clone, Copy)]
pub(super) enum Reader {
    OfOneRun,
    OfLastingSession,
    Model,
}

/// A watcher that reports each refused host once, and the denials that it has seen.
pub(super) fn watch_refusals(observer: &Observer, reader: Reader) -> (Watcher, Arc<Mutex<Vec<Denial>>>) {
    let refusals = Arc::new(Mutex::new(Vec::new()));
    let observer = observer.clone();
    let seen = refusals.clone();
    let watcher = move |denial: &Denial, entry: Option<&Domain>| {
        let mut seen = locked(&seen);
        if seen.len() < MAX_REFUSALS && !seen.contains(denial) {
            let Denial { target, rule, remedy, .. } = denial;
            let remedy = match (entry, reader) {
                (Some(host), Reader::Model) => {
                    Remedy::words(format_args!("ask the user to run `cofferdam allow {host}`"))
                }
                (Some(host), Reader::OfLastingSession) => {
                    remedy.clone().or(Remedy::words(format_args!("for the session `cofferdam allow {host}`")))
                }
                (Some(_), Reader::OfOneRun) | (None, _) => remedy.clone(),
            };
            observer(
                Notice::info(format_args!("refused a connection to {target}: {rule}")).with_remedy(Goal::Allow, remedy),
            );
            seen.push(denial.clone());
        }
    };
    (Arc::new(watcher), refusals)
}

#[derive(Default)]
pub(super) struct Captured {
    /// The end of its error output.
    pub(super) error_tail: VecDeque<u8>,
    pub(super) shell_state: Option<ShellState>,
    pub(super) is_copy_unchanged: bool,
    pub(super) was_signalled: bool,
}

/// A sink that keeps what the session needs to know afterwards.
pub(super) fn tap(sink: &Sink, command: &Command) -> (Sink, Arc<Mutex<Captured>>) {
    let has_one_stream = command.merges_output || matches!(command.input, Input::Terminal(_));
    let error_stream = if has_one_stream { Stream::Stdout } else { Stream::Stderr };
    let captured = Arc::new(Mutex::new(Captured::default()));
    let sink = sink.clone();
    let kept = captured.clone();
    let tap = move |update| {
        if let Update::Output(stream, bytes) = &update
            && *stream == error_stream
        {
            let kept = &mut locked(&kept).error_tail;
            kept.extend(&bytes[bytes.len().saturating_sub(denials::TAIL)..]);
            let excess = kept.len().saturating_sub(denials::TAIL);
            kept.drain(..excess);
        }
        match update {
            Update::ShellState(state) => locked(&kept).shell_state = Some(state),
            Update::CopyUnchanged => locked(&kept).is_copy_unchanged = true,
            Update::Signalled => locked(&kept).was_signalled = true,
            update => sink(update),
        }
    };
    (Arc::new(tap), captured)
}
