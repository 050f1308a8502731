//! The feed of systems without inotify, which is always deaf.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::notification::Notification;
use super::topic::Topic;
use crate::walk::Unlisted;

#[derive(Default)]
pub struct ChangeFeed {}

impl ChangeFeed {
    pub fn private() -> Self {
        Self {}
    }

    pub fn shared(_feeds: &Path, _top: &Path, _: Topic) -> Self {
        Self {}
    }

    pub fn is_deaf(&self) -> bool {
        true
    }

    pub fn watch(&mut self, _: &Unlisted, _: &Path) -> bool {
        false
    }

    pub fn is_quiet(&self) -> bool {
        false
    }

    pub fn take(&mut self) -> Option<BTreeSet<PathBuf>> {
        None
    }

    pub fn take_notifications(&mut self) -> Option<Vec<Notification>> {
        None
    }

    pub fn bell_source(&self) -> Option<BellSource> {
        None
    }
}

pub enum BellSource {}

pub enum Bell {}

impl Bell {
    pub fn new(source: BellSource) -> std::io::Result<Self> {
        match source {}
    }

    pub async fn rung(&self) -> std::io::Result<()> {
        match *self {}
    }
}
