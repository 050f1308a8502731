//! Running one command as another user than the guest, which is root.

use std::io;

use cofferdam_protocol::{Account, Spawn};

use super::harden;

const MAX_ACCOUNTS: u64 = 16 << 20;

/// An entry of `/etc/passwd`.
#[derive(Debug, PartialEq)]
struct Entry {
    name: String,
    uid: u32,
    gid: u32,
    home: String,
}

fn entries(text: &str) -> impl Iterator<Item = Entry> {
    text.lines().filter_map(|line| {
        let [name, _, uid, gid, _, home, ..] = line.split(':').collect::<Vec<_>>()[..] else { return None };
        Some(Entry { name: name.to_owned(), uid: uid.parse().ok()?, gid: gid.parse().ok()?, home: home.to_owned() })
    })
}

fn find(is_wanted: impl Fn(&Entry) -> bool) -> io::Result<Option<Entry>> {
    let mut bytes = Vec::new();
    match std::fs::File::open("/etc/passwd") {
        Ok(file) => io::Read::read_to_end(&mut io::Read::take(file, MAX_ACCOUNTS), &mut bytes)?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
        Err(error) => return Err(error),
    };
    Ok(entries(&String::from_utf8_lossy(&bytes)).find(is_wanted))
}

/// Gives a keeper the rights of its command. Returns the order with that user's variables, if it names a user.
pub(crate) fn take_on(spawn: &Spawn) -> io::Result<Option<Spawn>> {
    if spawn.user.is_some() && !rustix::process::getuid().is_root() {
        return Err(io::Error::other("the session does not run as root"));
    }
    let (ids, entry) = match &spawn.user {
        None | Some(Account::Ids { uid: 0, gid: 0 }) => (None, None),
        Some(Account::Ids { uid, gid }) => (Some((*uid, *gid)), find(|entry| entry.uid == *uid)?),
        Some(Account::Named(name)) => {
            let missing = || io::Error::other(format!("the sandbox has no user {name}"));
            let entry = find(|entry| entry.name == *name)?.ok_or_else(missing)?;
            (Some((entry.uid, entry.gid)), Some(entry))
        }
    };
    // To the kernel this id means "no change".
    if ids.is_some_and(|(uid, gid)| uid == u32::MAX || gid == u32::MAX) {
        return Err(io::Error::other("its id is out of range"));
    }
    harden::confine_keeper(ids.filter(|(uid, _)| *uid != 0))?;
    let Some(Entry { name, home, .. }) = entry else { return Ok(None) };
    let mut spawn = spawn.clone();
    for (variable, value) in [("HOME", &home), ("USER", &name), ("LOGNAME", &name)] {
        spawn.env.retain(|(given, _)| given != variable);
        spawn.env.push((variable.into(), value.into()));
    }
    Ok(Some(spawn))
}
