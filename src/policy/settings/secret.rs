//! A token's value, which stays on the host.

use cofferdam_base::error::{Error, Result};

/// A shorter secret could be guessed, and would be found all over ordinary replies.
const MIN_BYTES: usize = 8;
pub const MAX_BYTES: usize = 8 << 10;

/// A token, for `SecretRoute::value`. It cannot be printed or serialised.
///
/// ```compile_fail
/// println!("{:?}", cofferdam::Secret::new("0123456789"));
/// ```
///
/// ```compile_fail
/// serde_json::to_string(&cofferdam::Secret::new("0123456789"));
/// ```
///
/// ```
/// let _ = cofferdam::Secret::new("0123456789");
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(Vec<u8>);

impl Secret {
    /// White space around `value` is dropped.
    pub fn new(value: impl AsRef<[u8]>) -> Self {
        Self(value.as_ref().trim_ascii().to_vec())
    }

    /// Only for the relay, and for finding the value in order to take it out.
    #[doc(hidden)]
    pub fn expose(&self) -> &[u8] {
        &self.0
    }

    /// `what` names the secret in the error, which never shows the value.
    #[doc(hidden)]
    pub fn check(&self, what: impl std::fmt::Display) -> Result<()> {
        let why = match self.0.len() {
            0 => "is empty",
            1..MIN_BYTES => "is under 8 characters, which is too short to keep secret",
            length if length > MAX_BYTES => "is over the limit of 8 KiB",
            _ if !self.0.iter().all(|byte| (b' '..=b'~').contains(byte)) => {
                "cannot be a header: it must be one line of ASCII"
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(format_args!("{what} {why}"), "give it the token, and nothing else"))
    }
}
