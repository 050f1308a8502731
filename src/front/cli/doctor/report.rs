//! What was found, and how it is shown.

use std::fmt::Display;

use serde::Serialize;

use crate::front::stdio::print;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    /// A provider or a limit works.
    Ok,
    /// A provider or a limit cannot be had here.
    Unavailable,
    /// An action failed, and succeeded once it was allowed.
    Blocked,
    /// An action succeeded, as the options say it should.
    Allowed,
    /// Nothing was shown either way.
    Unchecked,
    Failed,
}

#[derive(Debug, Serialize)]
pub(super) struct Finding {
    pub(super) name: String,
    pub(super) status: Status,
    pub(super) detail: Option<String>,
    pub(super) remedy: Option<String>,
}

impl Finding {
    pub(super) fn new(name: impl Display, status: Status) -> Self {
        Self { name: name.to_string(), status, detail: None, remedy: None }
    }

    pub(super) fn because(self, detail: impl Display) -> Self {
        Self { detail: Some(detail.to_string()), ..self }
    }

    pub(super) fn of_error(name: impl Display, status: Status, error: &cofferdam::Error) -> Self {
        Self { remedy: error.remedy().map(str::to_owned), ..Self::new(name, status).because(error) }
    }

    fn print(&self) {
        let status = format!("{:?}", self.status).to_lowercase();
        let detail = self.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
        print::line(print::harmless(format_args!("  {status:12} {}{detail}", self.name)));
        if let Some(remedy) = &self.remedy {
            print::line(print::harmless(format_args!("  {:12} remedy: {remedy}", "")));
        }
    }
}

#[derive(Default, Serialize)]
pub(super) struct Report {
    /// The selected provider started, and no proof failed.
    pub(super) ok: bool,
    pub(super) providers: Vec<Finding>,
    pub(super) selected: Option<Finding>,
    pub(super) limits: Vec<Finding>,
    pub(super) proofs: Vec<Finding>,
    pub(super) notes: Vec<String>,
}

impl Report {
    pub(super) fn print(&self) {
        let sections = [
            ("Providers", self.providers.as_slice()),
            ("Selected", self.selected.as_slice()),
            ("Limits", &self.limits),
            ("Boundary", &self.proofs),
        ];
        for (title, findings) in sections.into_iter().filter(|(_, findings)| !findings.is_empty()) {
            print::line(title);
            for finding in findings {
                finding.print();
            }
        }
        for note in &self.notes {
            print::line(print::harmless(note));
        }
        match self.proofs.iter().filter(|proof| proof.status == Status::Unchecked).count() {
            _ if !self.ok => print::line("The selected sandbox does not work as it should."),
            0 => print::line("The selected sandbox passed every check."),
            count => {
                print::line(format_args!("The selected sandbox starts, but {count} of the checks could not be made."))
            }
        }
    }
}
