//! What stands for a cluster in a build without the feature `kubernetes`.

use cofferdam_base::error::{Error, Result};
use cofferdam_policy::settings::{Host, Settings};

use super::{Order, Started};

pub enum Cluster {}

impl Cluster {
    pub async fn find(_: &Settings) -> Result<Self> {
        Err(Error::unavailable("this build of Cofferdam lacks the provider kubernetes", "build it with that feature"))
    }

    pub async fn remove_all_of(_: Option<&str>, _: &str, _: &Host) {}

    pub fn describe(&self) -> [String; 3] {
        match *self {}
    }

    pub(super) async fn start(&self, _: &Order<'_>) -> Result<Started> {
        match *self {}
    }
}
