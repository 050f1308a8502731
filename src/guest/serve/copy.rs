//! The part of the event loop that serves a copy of the project.

use std::path::Path;
use std::time::Instant;

use cofferdam_protocol::ToHost;
use cofferdam_protocol::sync::{ProcessOrder, Request};
use rustix::process;

use super::Guest;
use crate::pause::Pause;
use crate::tree;

impl Guest {
    pub(super) fn answer_about_copy(&mut self, channel: u32, root: &Path, request: Request) {
        let answer = self.copies.answer(root, request);
        self.outbox.send(channel, &ToHost::Synced(answer));
        if let Some(pause) = &mut self.pause {
            pause.extend();
        }
    }

    pub(super) fn order_all_processes(&mut self, order: ProcessOrder) {
        self.pause = None;
        match order {
            ProcessOrder::Pause => {
                let pause = Pause::begin();
                self.copies.set_mapped_files(pause.mapped_files());
                self.pause = Some(pause);
            }
            ProcessOrder::Resume => {
                for (_, shell) in &mut self.shells {
                    shell.keep_reading();
                }
            }
            ProcessOrder::Terminate => {
                self.is_closing = true;
                tree::terminate_below(process::getpid());
            }
            ProcessOrder::Kill => self.kill_everything(),
        }
    }

    pub(super) fn resume_if_overdue(&mut self) {
        self.pause.take_if(|pause| pause.deadline() <= Instant::now());
    }
}
