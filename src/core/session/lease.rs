//! A sandbox in use by one command.

use std::sync::Arc;
use std::time::SystemTime;

use cofferdam_policy::settings::Settings;

use super::sandboxes::Hold;
use crate::sandbox::Sandbox;

pub(super) struct Lease {
    pub(super) sandbox: Arc<Sandbox>,
    pub(super) settings: Arc<Settings>,
    pub(super) began: SystemTime,
    pub(super) hold: Hold,
}

impl Lease {
    pub(super) fn new(hold: Hold, settings: Arc<Settings>) -> Self {
        Self { sandbox: hold.sandbox.clone(), settings, began: SystemTime::now(), hold }
    }

    /// If the sandbox ends with this command, waits until it has.
    pub(super) async fn give_back(self) {
        self.hold.release().await;
    }
}
