//! Giving each tool call of an agent that runs in the sandbox its own entry in the journal and in the log.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cofferdam_base::error::Result;
use cofferdam_base::notice::{Notice, Observer};
use cofferdam_base::tasks::blocking;
use cofferdam_policy::rules::{Decision, Verdict, wording};
use tokio_util::sync::CancellationToken;

use super::lease::Lease;
use super::recording;
use crate::audit::{LogEntry, Slot, redacted};
use crate::command::tool_events::{Delivery, ToolCallId, ToolEvent, ToolEvents};
use crate::project::{Beginning, Ending, Observed, SpanKind};
use crate::sandbox::SessionResources;

/// Calls that begin this close together run side by side. A later one shows that the earlier has ended unreported.
const BATCH: Duration = Duration::from_secs(1);
const MAX_OPEN: usize = 64;

pub(super) struct ToolCalls<'a> {
    resources: &'a Arc<SessionResources>,
    lease: &'a Lease,
    /// Of the agent's processes.
    channel: u32,
    /// The agent's span, if it is recorded.
    agent: Option<u64>,
    /// Oldest first.
    open: Vec<OpenCall>,
    /// Whether this agent has been seen to report the end of a call.
    reports_ends: bool,
}

struct OpenCall {
    id: ToolCallId,
    began: Instant,
    entry: LogEntry,
    span: Option<u64>,
    slot: Option<Slot>,
}

impl<'a> ToolCalls<'a> {
    pub(super) fn new(
        resources: &'a Arc<SessionResources>,
        lease: &'a Lease,
        channel: u32,
        agent: Option<u64>,
    ) -> Self {
        Self { resources, lease, channel, agent, open: Vec::new(), reports_ends: false }
    }

    /// Handles `events` until `agent` has completed.
    pub(super) async fn serve_during<T>(mut self, events: &ToolEvents, agent: impl Future<Output = T>) -> T {
        let mut deliveries = events.listen();
        let has_ended = CancellationToken::new();
        let run = async {
            let result = agent.await;
            has_ended.cancel();
            result
        };
        let serve = async {
            while let Some(Some(Delivery { event, handled })) = has_ended.run_until_cancelled(deliveries.recv()).await {
                self.handle(event).await;
                // The hook may have given up waiting.
                let _ = handled.send(());
            }
        };
        let (result, ()) = tokio::join!(run, serve);
        for call in std::mem::take(&mut self.open) {
            self.end(call, None).await;
        }
        result
    }

    async fn handle(&mut self, event: ToolEvent) {
        match event {
            ToolEvent::Began { call: id, line, verdict } if verdict.decision == Decision::Deny => {
                let entry = self.log_entry(line, &verdict);
                let entry = LogEntry { denials: vec![wording::refusal(&verdict, &entry.command)], ..entry };
                self.end(OpenCall { id, began: Instant::now(), entry, span: None, slot: None }, None).await;
            }
            ToolEvent::Began { call: id, line, verdict } => {
                let is_full = self.open.len() >= MAX_OPEN;
                let reports_ends = self.reports_ends;
                let is_over = |open: &mut OpenCall| {
                    is_full || (open.id.caller == id.caller && (!reports_ends || open.began.elapsed() > BATCH))
                };
                for call in self.open.extract_if(.., is_over).collect::<Vec<_>>() {
                    self.end(call, None).await;
                }
                match self.begin(id, self.log_entry(line, &verdict)).await {
                    Ok(call) => self.open.push(call),
                    Err(error) => {
                        self.lease.sandbox.keep_notice(recording::warning("a call is not recorded", &error)).await
                    }
                }
            }
            ToolEvent::Ended { call: id, exit_code } => {
                self.reports_ends = true;
                if let Some(index) = self.open.iter().position(|open| open.id == id) {
                    let call = self.open.remove(index);
                    self.end(call, exit_code).await;
                }
            }
        }
    }

    fn log_entry(&self, line: String, verdict: &Verdict) -> LogEntry {
        let info = &self.resources.info;
        let line = self.resources.secrets.vault.concealed(line);
        let entry = LogEntry::new(info.name.as_ref().unwrap_or(&info.id), &info.workspace, line, verdict);
        LogEntry { provider: Some(info.provider), ..entry }
    }

    async fn begin(&self, id: ToolCallId, entry: LogEntry) -> Result<OpenCall> {
        let sandbox = &self.lease.sandbox;
        sandbox.save().await;
        let resources = self.resources.clone();
        let settings = self.lease.settings.clone();
        let boundary = sandbox.boundary();
        let agent = self.agent;
        let begin = move || {
            let variables = &resources.host.variables;
            let slot = resources.running.begin(entry.clone(), variables).ok();
            let mut span = None;
            if let Some(agent) = agent {
                let line = redacted(&entry.command, variables);
                let kind = SpanKind::ToolCall { agent };
                let beginning =
                    Beginning { line, settings, boundary, is_own: false, kind, is_for_agent: false, only_file: None };
                let unobserved: Observer = Arc::new(drop);
                let (id, notice) = recording::begin(&resources, &beginning, &unobserved);
                if let Some(notice) = notice {
                    resources.notices.keep(notice);
                }
                span = id;
            }
            Ok(OpenCall { id, began: Instant::now(), entry, span, slot })
        };
        let call = blocking("look at the project", begin).await?;
        if let Some(id) = call.span {
            let git_requests = Some(sandbox.probe.git_requests());
            let observed = Observed { probe: sandbox.probe.clone(), channel: Some(self.channel), git_requests };
            recording::watch(self.resources, id, observed);
        }
        Ok(call)
    }

    async fn end(&self, call: OpenCall, exit_code: Option<u8>) {
        let took = call.began.elapsed();
        if call.span.is_some() {
            self.lease.sandbox.save().await;
            // So that what is held back is not recorded.
            self.lease.sandbox.check_if_busy().await;
        }
        let resources = self.resources.clone();
        let end = move || {
            let mut entry = call.entry.of_ended_call(exit_code, took);
            if let Some(id) = call.span {
                let notices = match resources.recorder.end(id, Ending::default()) {
                    Ok((recorded, _)) => {
                        entry = entry.with_changes(Some(id), &recorded.changes);
                        recorded.notices
                    }
                    Err(error) => vec![recording::warning("what a call changed is not recorded yet", &error)],
                };
                for notice in notices {
                    resources.notices.keep(notice);
                }
            }
            entry.append(&resources.state, &resources.host.variables)?;
            if let Some(Err(error)) = call.slot.map(|slot| resources.running.end(slot)) {
                tracing::warn!(%error, "a kill would log this call twice");
            }
            Ok(())
        };
        if let Err(error) = blocking("record the call", end).await {
            let notice = Notice::warning(format_args!("a call is missing from the audit log: {error}"));
            self.lease.sandbox.keep_notice(notice).await;
        }
    }
}
