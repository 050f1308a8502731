//! Seatbelt, the sandbox of macOS.

use super::{Order, Started};
use crate::error::{Error, Result};

pub(super) async fn start(_order: &Order<'_>) -> Result<Started> {
    Err(Error::unavailable("the provider seatbelt runs only on macOS", "use --provider os"))
}

pub(super) fn start_remedy(_cause: &str) -> &'static str {
    "choose another provider with --provider"
}
