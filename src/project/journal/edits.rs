//! Edits by an agent's own file tools. A hook hears of one only beforehand, so the next look sees what came of it.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::folders::Folders;
use super::model::{Author, Body, Difference, Node, Source, Span, Step, nanos};
use super::packs::id_of;
use super::reading::Reader;
use super::scope::Scope;
use super::store::{MAX_FILE, Store};
use crate::error::Result;

/// An edit that has not come about in this time was refused.
const PATIENCE: Duration = Duration::from_secs(3600);
const MAX_WAITING: usize = 64;

/// Notes `path` as it is now. `foresee` says what the tool will make of its content, if that can be told.
pub(super) fn begin(
    store: &mut Store,
    scope: &Scope,
    mut author: Author,
    path: &Path,
    foresee: &dyn Fn(&[u8]) -> Option<Vec<u8>>,
) -> Result<()> {
    let (mut folders, mut expected) = (Folders::new(store.open_top()?), Vec::new());
    let mut reader = Reader::new(store, scope);
    for step in path.ancestors().take_while(|step| *step != "") {
        match reader.read_path(&mut folders, step)? {
            Some(_) if step != path => break,
            found => {
                expected.push(Difference { path: step.into(), before: found.map(|(seen, _)| seen.node), after: None })
            }
        }
    }
    let Some(file) = expected.first_mut() else { return Ok(()) };
    let old = match file.before.as_ref().map(|node| &node.body) {
        Some(Body::File(id)) => Some(store.content(id)?),
        Some(_) => None,
        None => Some(Vec::new()),
    };
    // If an earlier edit of this file is still to come, this one starts from what that makes of it.
    let waiting = store.head.spans.len();
    store.head.spans.retain(|span| span.author.source != Source::Tool || span.expected[0].path != path);
    let room = MAX_FILE.min(store.limit.saturating_sub(store.head.used));
    let new = old.filter(|_| waiting == store.head.spans.len() && !scope.is_secret(path)).and_then(|old| foresee(&old));
    if let Some(new) = new.filter(|new| new.len() as u64 <= room) {
        let id = id_of(&new)?;
        store.pack(id, &new)?;
        file.after = Some(Node { body: Body::File(id), mode: 0, owner: (0, 0), is_suspect: false });
    }
    author.id = store.next_id();
    store.head.spans.iter_mut().filter(|span| span.is_in_a_sandbox()).for_each(|span| span.author.is_shared = true);
    let (owner, reach, forbidden, first_step): (_, Vec<PathBuf>, _, _) = Default::default();
    store.head.spans.push(Span { author, owner, reach, forbidden, first_step, expected });
    Ok(())
}

/// Records the edits that have come about.
pub(super) fn settle(store: &mut Store, scope: &Scope) -> Result<()> {
    let waiting: Vec<_> = store.head.spans.iter().filter(|span| span.author.source == Source::Tool).cloned().collect();
    if waiting.is_empty() {
        return Ok(());
    }
    let (mut folders, excess) = (Folders::new(store.open_top()?), waiting.len().saturating_sub(MAX_WAITING));
    for (index, Span { mut author, mut expected, .. }) in waiting.into_iter().enumerate() {
        let (mut reader, id) = (Reader::new(store, scope), author.id);
        reader.is_suspect = reader.store.head.spans.iter().any(Span::is_in_a_sandbox);
        let foreseen = expected[0].after.take();
        for difference in &mut expected {
            difference.after = match reader.read_path(&mut folders, &difference.path) {
                Ok(found) => found.map(|(seen, _)| seen.node),
                Err(error) if error.os_error().is_some_and(|it| it.kind() == std::io::ErrorKind::PermissionDenied) => {
                    difference.before.clone()
                }
                Err(error) => return Err(error),
            };
        }
        let (file, is_late) = (&mut expected[0], author.began < nanos(SystemTime::now() - PATIENCE));
        if file.before != file.after {
            // Whatever is there beyond what the tool was to write is someone else's, and undo must find it changed.
            match (foreseen, file.after.clone().or(file.before.clone())) {
                (Some(Node { body, .. }), Some(found)) => {
                    author.is_shared = file.after.as_ref().is_none_or(|after| after.body != body);
                    file.after = Some(Node { body, ..found });
                }
                _ => author.is_shared = true,
            }
            expected.retain(|difference| difference.before != difference.after);
            store.add_step(&Step { authors: vec![author], files: expected, repositories: Vec::new() })?;
        } else if !is_late && index >= excess {
            continue;
        }
        store.head.spans.retain(|span| span.author.id != id);
    }
    Ok(())
}
