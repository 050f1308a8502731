//! A holder has no terminal, so its trace goes to the clients that ask, and its panic to the next one.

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

use super::messages::{CHANNEL, Detail};

static LISTENERS: Mutex<Vec<Weak<Listener>>> = Mutex::new(Vec::new());

/// Gets the trace until it is dropped.
pub(super) struct Listener(Sender, Detail);

pub(super) fn listen(client: &Sender, detail: Detail) -> Arc<Listener> {
    static SUBSCRIBED: std::sync::Once = std::sync::Once::new();
    SUBSCRIBED.call_once(subscribe);
    let (listener, mut all) = (Arc::new(Listener(client.clone(), detail)), locked(&LISTENERS));
    all.retain(|listener| listener.strong_count() > 0);
    all.push(Arc::downgrade(&listener));
    listener
}

fn listeners() -> Vec<Arc<Listener>> {
    locked(&LISTENERS).iter().filter_map(Weak::upgrade).collect()
}

fn subscribe() {
    let is_wanted = |event: &Metadata<'_>| {
        let wants = |listener: &Arc<Listener>| listener.1 == Detail::Everything || *event.level() <= Level::DEBUG;
        event.target().starts_with("cofferdam") && listeners().iter().any(wants)
    };
    let lines = tracing_subscriber::fmt::layer().without_time().with_level(false).with_writer(|| ToListeners);
    let subscriber =
        tracing_subscriber::registry().with(dynamic_filter_fn(move |event, _| is_wanted(event))).with(lines);
    // A program that has a subscriber of its own keeps it.
    let _ = tracing::subscriber::set_global_default(subscriber);
}

struct ToListeners;

impl Write for ToListeners {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let update = Update::Trace(String::from_utf8_lossy(line).trim_end().to_owned());
        listeners().iter().for_each(|listener| listener.0.send(CHANNEL, &update));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Passes a line of a holder's trace on to this process's own.
pub(super) fn repeat(line: &str) {
    tracing::debug!(target: "cofferdam::holder", "{line}");
}

pub(super) fn keep_panics(notices: KeptNotices, session: String) {
    let earlier = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let text = panic.to_string().replace('\n', " ");
        notices.keep(Notice::warning(format_args!(
            "the background process of the session {session:?} {text}; this is a fault in Cofferdam: please report it"
        )));
        earlier(panic);
    }));
}
