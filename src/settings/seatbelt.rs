//! `SEATBELT_PROFILE`.

use std::path::Path;

use super::Host;
use crate::error::Result;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Profile;

pub(crate) fn read(_host: &Host, _workspace: &Path) -> Result<Option<Profile>> {
    Ok(None)
}
