//! What stands for a cluster in a build without the feature `kubernetes`.

use super::{Order, Started};
use crate::error::{Error, Result};
use crate::settings::{Host, Settings};

pub(crate) enum Cluster {}

impl Cluster {
    pub(crate) async fn find(_: &Settings) -> Result<Self> {
        Err(Error::unavailable("this build of Cofferdam lacks the provider kubernetes", "build it with that feature"))
    }

    pub(crate) async fn remove_all_of(_: Option<&str>, _: &str, _: &Host) {}

    pub(crate) fn describe(&self) -> [String; 3] {
        match *self {}
    }

    pub(super) async fn start(&self, _: &Order<'_>) -> Result<Started> {
        match *self {}
    }
}
