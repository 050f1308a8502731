//! What is special about git's files. Objects are only added, and a ref moves only from the value that both sides knew.

mod keep;
mod plan;
mod refs;
pub(super) mod state;
