//! The host's side of a call on a file: its names, and reading its answer.

use crate::error::{Error, ErrorKind, Result};
use crate::protocol::file::{FileCall, FileInfo};

impl FileCall {
    /// For the log.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Read | Self::Write(_) | Self::List => self.tool(),
            Self::Stat => "stat",
            Self::MakeFolder => "make_folder",
            Self::Remove | Self::RemoveAll => "remove",
            Self::Resolve => "resolve",
        }
    }

    /// The agents' tool whose rules hold for it.
    pub(crate) fn tool(self) -> &'static str {
        match self {
            Self::Read | Self::Stat | Self::Resolve => "read_file",
            Self::List => "list_directory",
            Self::Write(_) | Self::MakeFolder | Self::Remove | Self::RemoveAll => "write_file",
        }
    }
}

impl FileInfo {
    /// Reads what [`FileCall::Stat`] or [`FileCall::List`] has printed, and sorts it by name.
    pub fn read_all(mut printed: &[u8]) -> Result<Vec<Self>> {
        let mut all = Vec::<Self>::new();
        while !printed.is_empty() {
            let (info, rest) = postcard::take_from_bytes(printed).map_err(|cause| {
                Error::new(ErrorKind::InvalidInput, "this is not a whole list of files").because(&cause)
            })?;
            all.push(info);
            printed = rest;
        }
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(all)
    }
}
