//! What an agent's session has found in the whole project, kept in its folder so that a hook need not search again.

use std::path::Path;

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::{read_limited, unless_absent};
use cofferdam_policy::boundary::CachedSurvey;

use crate::state;

const NAME: &str = "far-reaching-1";
const MAX_FILE: u64 = 64 << 20;

pub(crate) fn keep(session_folder: &Path, found: &CachedSurvey) -> Result<()> {
    let file = session_folder.join(NAME);
    state::write_atomically(
        &file,
        &postcard::to_stdvec(found).map_err(std::io::Error::other).on("write", &file)?,
        0o600,
    )
}

/// None if the session has kept none.
pub fn read(session_folder: &Path) -> Result<Option<CachedSurvey>> {
    let file = session_folder.join(NAME);
    let Some(bytes) = unless_absent(read_limited(&file, MAX_FILE)).on("read", &file)? else { return Ok(None) };
    postcard::from_bytes(&bytes).map_err(std::io::Error::other).on("read", &file).map(Some)
}
