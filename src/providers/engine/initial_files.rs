//! The files that a container with a copy of the project starts with, as an archive for its engine.

use std::io;
use std::path::Path;

use cofferdam_policy::boundary::{Identity, InitialFiles};
use cofferdam_protocol::SUPPORT;
use tar::{Builder, EntryType, Header};

/// Whom an entry of the archive belongs to.
#[derive(Clone, Copy)]
enum Owner {
    Root,
    User,
}

pub(super) fn archive(initial_files: &InitialFiles, identity: &Identity, guest: &[u8]) -> io::Result<Vec<u8>> {
    let mut archive = Builder::new(Vec::new());
    let header = |kind, mode, owner| {
        let (uid, gid) = match owner {
            Owner::Root => (0, 0),
            Owner::User => (identity.uid, identity.gid),
        };
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(uid.into());
        header.set_gid(gid.into());
        header.set_size(0);
        header
    };
    fn relative(path: &Path) -> &Path {
        path.strip_prefix("/").unwrap_or(path)
    }
    let add_file = |archive: &mut Builder<_>, path: &Path, mode, content: &[u8]| {
        let mut header = header(EntryType::Regular, mode, Owner::Root);
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, relative(path), content)
    };
    for (folder, _) in &initial_files.folders {
        // A file in its place first, which takes away what the image has there, as a mount would hide it.
        add_file(&mut archive, folder, 0, b"")?;
        let mode = if folder == Path::new("/tmp") { 0o1777 } else { 0o755 };
        archive.append_data(&mut header(EntryType::Directory, mode, Owner::User), relative(folder), io::empty())?;
    }
    add_file(&mut archive, &Path::new(SUPPORT).join("guest"), 0o755, guest)?;
    for (name, content) in &initial_files.system_files {
        add_file(&mut archive, &Path::new("/etc").join(name), 0o644, content)?;
    }
    if let Some((alias, real)) = &initial_files.alias {
        archive.append_link(&mut header(EntryType::Symlink, 0o777, Owner::Root), relative(alias), real)?;
    }
    archive.into_inner()
}

/// The lines of one of `initial_files`' system files, each as its first word and the others.
pub(super) fn lines_of<'a>(initial_files: &'a InitialFiles, name: &str) -> Vec<(&'a str, Vec<&'a str>)> {
    let file = initial_files.system_files.iter().find(|(known, _)| *known == name);
    let text = file.and_then(|(_, content)| str::from_utf8(content).ok()).unwrap_or_default();
    let words = text.lines().map(|line| line.split('#').next().unwrap_or_default().split_whitespace());
    words.filter_map(|mut words| Some((words.next()?, words.collect()))).collect()
}
