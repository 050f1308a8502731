//! A build's output: passed on line by line, with the end of it kept for an error.

use std::collections::{HashSet, VecDeque};

use bollard::models::{BuildInfo, BuildInfoAux};
use cofferdam_base::notice::{Notice, Observer};

const KEPT_LINES: usize = 20;
/// A longer line is cut short.
const MAX_LINE: usize = 1000;

pub(super) struct Log<'a> {
    observer: &'a Observer,
    /// BuildKit's steps that have been announced.
    begun: HashSet<String>,
    step: Option<String>,
    has_failed: bool,
    /// The last lines, each after BuildKit's name for its step, since steps run side by side.
    tail: VecDeque<(String, String)>,
    /// BuildKit's name for the step that is writing `line`.
    source: String,
    line: Vec<u8>,
}

impl<'a> Log<'a> {
    pub(super) fn new(observer: &'a Observer) -> Self {
        Self {
            observer,
            begun: HashSet::new(),
            step: None,
            has_failed: false,
            tail: VecDeque::new(),
            source: String::new(),
            line: Vec::new(),
        }
    }

    pub(super) fn record(&mut self, report: BuildInfo) {
        self.write(report.stream.unwrap_or_default().as_bytes());
        let Some(BuildInfoAux::BuildKit(status)) = report.aux else { return };
        for step in status.vertexes.iter().filter(|step| step.started.is_some()) {
            if self.begun.insert(step.digest.clone()) && !step.name.starts_with("[internal]") {
                (self.observer)(Notice::progress(&step.name));
            }
        }
        for piece in status.logs {
            if piece.vertex != self.source {
                self.end_line();
                self.source = piece.vertex;
            }
            self.write(&piece.msg);
        }
        let failed =
            status.vertexes.into_iter().find(|step| !step.error.is_empty() && !step.error.contains("canceled"));
        if !self.has_failed
            && let Some(step) = failed
        {
            self.end_line();
            self.tail.retain(|(source, _)| *source == step.digest);
            self.step = Some(step.name);
            self.has_failed = true;
        }
    }

    fn write(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            match byte {
                b'\n' | b'\r' => self.end_line(),
                _ if self.line.len() < MAX_LINE => self.line.push(byte),
                _ => {}
            }
        }
    }

    fn end_line(&mut self) {
        let line = String::from_utf8_lossy(&std::mem::take(&mut self.line)).trim_end().replace('\t', " ");
        if line.is_empty() {
            return;
        }
        (self.observer)(Notice::progress(&line));
        // Podman announces steps in the text, as "STEP 1/2: …" or "[1/2] STEP 1/2: …".
        if self.source.is_empty() && line.split(' ').take(2).any(|word| word == "STEP") {
            self.step = Some(line);
            self.tail.clear();
        } else {
            self.tail.push_back((self.source.clone(), line));
            self.tail.drain(..self.tail.len().saturating_sub(KEPT_LINES));
        }
    }

    /// The step that failed and the end of its output, on lines of their own.
    pub(super) fn ending(mut self) -> String {
        self.end_line();
        let mut ending = String::new();
        if let Some(step) = &self.step {
            ending += &format!("\nstep: {step}");
        }
        for (_, line) in &self.tail {
            ending += &format!("\n| {line}");
        }
        ending
    }
}
