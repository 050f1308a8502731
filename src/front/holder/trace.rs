//! A holder has no terminal, so its trace goes to the clients that ask, and a panic is saved for the next client.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, Weak};

use cofferdam_base::notice::Notice;
use cofferdam_base::tasks::locked;
use cofferdam_base::wire::Sender;
use cofferdam_core::command::execution::Update;
use cofferdam_core::state::notices::KeptNotices;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::layer::SubscriberExt;

use super::messages::{CHANNEL, TraceLevel};

static LISTENERS: Mutex<Vec<Weak<Listener>>> = Mutex::new(Vec::new());

/// A client that gets the holder's trace until this value is dropped.
pub(super) struct Listener {
    client: Sender,
    detail: TraceLevel,
}

pub(super) fn listen(client: &Sender, detail: TraceLevel) -> Arc<Listener> {
    static SUBSCRIBED: std::sync::Once = std::sync::Once::new();
    SUBSCRIBED.call_once(subscribe);
    let listener = Arc::new(Listener { client: client.clone(), detail });
    let mut all = locked(&LISTENERS);
    all.retain(|listener| listener.strong_count() > 0);
    all.push(Arc::downgrade(&listener));
    listener
}

fn listeners() -> Vec<Arc<Listener>> {
    locked(&LISTENERS).iter().filter_map(Weak::upgrade).collect()
}

fn subscribe() {
    let is_wanted = |event: &Metadata<'_>| {
        let wants =
            |listener: &Arc<Listener>| listener.detail == TraceLevel::Everything || *event.level() <= Level::DEBUG;
        event.target().starts_with("cofferdam") && listeners().iter().any(wants)
    };
    let lines = tracing_subscriber::fmt::layer().without_time().with_level(false).with_writer(|| ListenerWriter);
    let subscriber =
        tracing_subscriber::registry().with(dynamic_filter_fn(move |event, _| is_wanted(event))).with(lines);
    // A program that has a subscriber of its own keeps it.
    let _ = tracing::subscriber::set_global_default(subscriber);
}

struct ListenerWriter;

impl Write for ListenerWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let update = Update::Trace(String::from_utf8_lossy(line).trim_end().to_owned());
        for listener in &listeners() {
            listener.client.send(CHANNEL, &update);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Passes a line of a holder's trace on to this process's own.
pub(super) fn forward(line: &str) {
    tracing::debug!(target: "cofferdam::holder", "{line}");
}

pub(super) fn save_panics(notices: KeptNotices, session: String) {
    let previous_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let text = panic.to_string().replace('\n', " ");
        notices.keep(Notice::warning(format_args!(
            "the background process of the session {session:?} {text}; this is a fault in Cofferdam: please report it"
        )));
        previous_hook(panic);
    }));
}
