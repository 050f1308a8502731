//! Whoever is told what became of a sandbox's connections, and may be asked about one.

use cofferdam_base::notice::Notice;
use cofferdam_policy::settings::{Domain, Origin};
use futures::future::BoxFuture;

use super::judge::{Ruling, Target};

pub trait Listener: Send + Sync {
    /// Called before the client learns of the refusal. `entry` would allow the target, if an entry can.
    fn refused(&self, target: &Target, ruling: &Ruling, entry: Option<Domain>);

    /// The likely cause of a failure that is no refusal.
    fn hint(&self, notice: Notice);

    fn secret_used(&self, used: SecretUse);

    /// Whether a person would be asked now.
    fn can_ask(&self) -> bool;

    /// Whether the person allows `host`. With nobody to ask, the answer is no.
    fn ask(&self, host: Domain) -> BoxFuture<'_, bool>;
}

/// A request for which a command wanted a secret.
pub struct SecretUse {
    pub name: String,
    pub origin: Origin,
    /// The request's method and URL, without the query.
    pub request: String,
    /// False if the request was refused.
    pub is_sent: bool,
}
