//! `cofferdam prune`.

use anyhow::Result;

use crate::front::api::options;
use crate::front::stdio::print;

pub(crate) async fn prune() -> Result<u8> {
    let pruned = cofferdam::prune(&options::without_project()).await?;
    print::line(format_args!(
        "removed: {} dead sessions, {} containers, {} images, {} package caches",
        pruned.sessions, pruned.containers, pruned.images, pruned.caches
    ));
    if pruned.journal_bytes > 0 {
        print::line(format_args!("trimmed: {} of journals", indicatif::HumanBytes(pruned.journal_bytes)));
    }
    if pruned.projects > 0 {
        print::line(format_args!("removed: the records of {} deleted projects", pruned.projects));
    }
    if pruned.kept_journals > 0 {
        print::line(format_args!(
            "kept: {} in the journals of {} deleted or moved projects, until their entries are 30 days old",
            indicatif::HumanBytes(pruned.kept_journal_bytes),
            pruned.kept_journals
        ));
    }
    print::notices(pruned.notices);
    for folder in &pruned.kept {
        print::remark(format_args!("kept {}: its engine is out of reach, or a file would not go", folder.display()));
    }
    Ok(0)
}
