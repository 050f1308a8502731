//! One reader per kind of settings file. Each turns its file into directives.

pub(crate) mod dotenv;
pub(super) mod ours;
pub(super) mod qwen;
mod reading;
pub(super) mod run_flags;
pub(super) mod srt;
pub(super) mod variables;

pub use reading::Skipped;
pub(super) use reading::{Author, Reading, expand};
pub(crate) use reading::{MAX_FILE, read_text};
use reading::{variable_rule, whole_number};
