//! The authors that are at work. Only those that change go to the log, since a thousand can be open at once.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::model::{Source, Span};

#[derive(Default)]
pub(super) struct Spans {
    by_id: BTreeMap<u64, Span>,
    changed: BTreeSet<u64>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SpanUpdate {
    id: u64,
    /// None if it has ended.
    span: Option<Span>,
}

impl Spans {
    /// Oldest first.
    pub(super) fn iter(&self) -> impl Iterator<Item = &Span> {
        self.by_id.values()
    }

    pub(super) fn in_sandboxes(&self) -> impl Iterator<Item = &Span> {
        self.iter().filter(|span| span.is_in_a_sandbox())
    }

    pub(super) fn has_any_in_a_sandbox(&self) -> bool {
        self.in_sandboxes().next().is_some()
    }

    pub(super) fn ids_of(&self, source: Source) -> Vec<u64> {
        self.iter().filter(|span| span.author.source == source).map(|span| span.author.id).collect()
    }

    pub(super) fn get(&self, id: u64) -> Option<&Span> {
        self.by_id.get(&id)
    }

    pub(super) fn get_mut(&mut self, id: u64) -> Option<&mut Span> {
        let span = self.by_id.get_mut(&id)?;
        self.changed.insert(id);
        Some(span)
    }

    pub(super) fn insert(&mut self, span: Span) {
        self.changed.insert(span.author.id);
        self.by_id.insert(span.author.id, span);
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<Span> {
        let span = self.by_id.remove(&id)?;
        self.changed.insert(id);
        Some(span)
    }

    /// What has changed since the last call.
    pub(super) fn take_updates(&mut self) -> Vec<SpanUpdate> {
        let changed = std::mem::take(&mut self.changed);
        changed.into_iter().map(|id| SpanUpdate { id, span: self.by_id.get(&id).cloned() }).collect()
    }

    /// The updates that make these from nothing.
    pub(super) fn as_updates(&self) -> Vec<SpanUpdate> {
        self.iter().map(|span| SpanUpdate { id: span.author.id, span: Some(span.clone()) }).collect()
    }

    /// Takes in what another process has changed.
    pub(super) fn replay(&mut self, SpanUpdate { id, span }: SpanUpdate) {
        match span {
            Some(span) => self.by_id.insert(id, span),
            None => self.by_id.remove(&id),
        };
    }
}

impl From<Vec<Span>> for Spans {
    fn from(spans: Vec<Span>) -> Self {
        Self { by_id: spans.into_iter().map(|span| (span.author.id, span)).collect(), changed: BTreeSet::new() }
    }
}
