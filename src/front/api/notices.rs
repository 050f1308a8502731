//! Notices as results carry them.

use cofferdam::records::Remedy;
use cofferdam::{Notice, NoticeKind};
use serde::Serialize;

use super::text::harmless;

/// Who reads a result, which decides how much of it there is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reader {
    Program,
    /// A model gets short lists, and each notice as one line.
    Model,
}

/// The most items of one list that a model gets.
const MAX_LISTED: usize = 100;

impl Reader {
    /// Cuts `list` to what this reader gets, and returns how many items that left out.
    pub(crate) fn shorten<T>(self, list: &mut Vec<T>) -> usize {
        if self == Self::Program {
            return 0;
        }
        let left_out = list.len().saturating_sub(MAX_LISTED);
        list.truncate(MAX_LISTED);
        left_out
    }

    pub(crate) fn notices(self, notices: &[Notice]) -> Vec<NoticeResult> {
        notices.iter().map(|notice| self.notice(notice)).collect()
    }

    pub(crate) fn notice(self, notice: &Notice) -> NoticeResult {
        match self {
            Self::Model => NoticeResult::Line(notice.to_string()),
            Self::Program => NoticeResult::Fields {
                kind: notice.kind,
                message: harmless(&notice.message),
                remedy: notice.remedy().map(Remedy::as_str).map(harmless),
            },
        }
    }
}

#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum NoticeResult {
    Line(String),
    Fields { kind: NoticeKind, message: String, remedy: Option<String> },
}
