//! Who commands run as, and the account files that give that user a name and a home.

use std::path::Path;

use cofferdam_base::error::{Error, Result};
use cofferdam_os::identity::Ids;
use cofferdam_os::names::SYSTEM;
use cofferdam_os::portable::OsStrExt;

use super::{Abilities, Accounts, RootPowers, Tools};
use crate::settings::{Settings, Sourced, User};

/// The user and group of root's commands, where the provider may not admit root.
const UNPRIVILEGED_ID: u32 = 65532;
/// In `/etc/passwd`, and the first also in `/etc/group`.
const ID_FIELD: usize = 2;
const GROUP_FIELD: usize = 3;
const HOME_FIELD: usize = 5;

#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    /// The ids inside the sandbox.
    pub uid: u32,
    pub gid: u32,
    /// The caller's other groups, if commands are the caller.
    pub groups: Vec<u32>,
    pub name: String,
    /// Root with the few capabilities that package managers need.
    pub administrator: bool,
    /// Whether the image is as writable as its modes say. If not, it is read-only.
    pub writes_image: bool,
    /// Whether the image chooses the user. In a pod, the other fields are then a guess.
    pub is_images_own: bool,
}

impl Accounts {
    pub fn of_host() -> Self {
        let read = |path| std::fs::read(path).unwrap_or_default();
        Self { passwd: read("/etc/passwd"), group: read("/etc/group") }
    }

    /// These accounts with one for `identity`, whose home is `home`.
    pub(super) fn with(&self, identity: &Identity, home: &Path) -> Self {
        let Identity { uid, gid, name, .. } = identity;
        // `/etc/passwd` has no way to write a colon or a newline.
        let home = Some(home.as_os_str().as_bytes()).filter(|home| !home.contains(&b':') && !home.contains(&b'\n'));
        // Some programs run their commands in the account's shell.
        let is_usable =
            |shell: &&str| shell.ends_with("sh") && ["/bin/", "/usr/bin/"].iter().any(|it| shell.starts_with(it));
        let shell = entry_of(&self.passwd, *uid).and_then(|entry| entry.rsplit(':').next()).filter(is_usable);
        let start = format!("{name}:x:{uid}:{gid}::");
        let end = format!(":{}\n", shell.unwrap_or("/bin/sh"));
        let user = [start.as_bytes(), home.unwrap_or(b"/tmp"), end.as_bytes()].concat();
        // Look-ups take the first match.
        let passwd = [&user, &self.passwd[..]].concat();
        let group = match name_of(&self.group, *gid) {
            Some(_) => self.group.clone(),
            None => [format!("{name}:x:{gid}:\n").as_bytes(), &self.group].concat(),
        };
        Self { passwd, group }
    }

    pub(super) fn home_of(&self, uid: u32) -> Option<&str> {
        entry_of(&self.passwd, uid)?.split(':').nth(HOME_FIELD)
    }

    pub(super) fn has_root(&self) -> bool {
        name_of(&self.passwd, 0).is_some()
    }
}

fn entry_of(file: &[u8], id: u32) -> Option<&str> {
    let mut entries = file.split(|&byte| byte == b'\n').filter_map(|line| str::from_utf8(line).ok());
    entries.find(|entry| entry.split(':').nth(2).is_some_and(|field| field.parse() == Ok(id)))
}

fn name_of(file: &[u8], id: u32) -> Option<&str> {
    entry_of(file, id)?.split(':').next()
}

fn ids_of(name: &str, abilities: &Abilities) -> Option<(u32, u32)> {
    let passwd = match &abilities.tools {
        Tools::Host => Accounts::of_host().passwd,
        Tools::Image(accounts) => accounts.passwd.clone(),
    };
    number_in(&passwd, name, ID_FIELD).zip(number_in(&passwd, name, GROUP_FIELD))
}

/// A field of the entry called `name`.
fn number_in(file: &[u8], name: &str, field: usize) -> Option<u32> {
    let text = String::from_utf8_lossy(file);
    text.lines().find(|entry| entry.split(':').next() == Some(name))?.split(':').nth(field).and_then(parse_id)
}

/// To the kernel the largest id means "no change".
fn parse_id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id < u32::MAX)
}

/// As an engine reads the image's `USER`. None if it names a user or a group that the image lacks.
fn user_of_image(abilities: &Abilities) -> Option<User> {
    let Tools::Image(Accounts { passwd, group }) = &abilities.tools else { return None };
    let given = &abilities.image_defaults.user;
    let (user, named_group) = given.split_once(':').unwrap_or((given, ""));
    let uid = match user {
        "" | "root" => 0,
        _ => parse_id(user).or_else(|| number_in(passwd, user, ID_FIELD))?,
    };
    let gid = match named_group {
        "" => name_of(passwd, uid).and_then(|name| number_in(passwd, name, GROUP_FIELD)).unwrap_or(0),
        "root" => 0,
        _ => parse_id(named_group).or_else(|| number_in(group, named_group, ID_FIELD))?,
    };
    Some(if (uid, gid) == (0, 0) { User::Root } else { User::Ids(uid, gid) })
}

impl Identity {
    /// An error if the settings name a user that the sandbox lacks.
    pub fn check(settings: &Settings, abilities: &Abilities) -> Result<()> {
        match &settings.values.user {
            Some(Sourced { value: User::Named(name), origin }) if ids_of(name.as_str(), abilities).is_none() => {
                let message = format_args!("the sandbox has no user {} ({origin})", name.as_str());
                Err(Error::invalid(message, "give numbers as UID[:GID], or add the user in a session with --user root"))
            }
            None if !settings.values.has_project()
                && abilities.tools != Tools::Host
                && user_of_image(abilities).is_none() =>
            {
                let message = format_args!("the image's user is {:?}, which it lacks", abilities.image_defaults.user);
                Err(Error::invalid(message, "choose one with --user"))
            }
            _ => Ok(()),
        }
    }

    pub fn ids(&self) -> Ids {
        Ids { uid: self.uid, gid: self.gid }
    }

    pub fn choose(settings: &Settings, abilities: &Abilities) -> Self {
        let host = &settings.host;
        let engine_root =
            settings.values.engine_root.as_ref().is_some_and(|given| given.value) && abilities.is_container;
        let asked = match &settings.values.user {
            Some(given) => Some(given.value),
            None if !settings.values.has_project() => {
                Some(user_of_image(abilities).unwrap_or(User::Ids(UNPRIVILEGED_ID, UNPRIVILEGED_ID)))
            }
            None if engine_root => Some(User::Root),
            None => None,
        };
        let (uid, gid) = match asked {
            Some(User::Root) => (0, 0),
            Some(User::Ids(uid, gid)) => (uid, gid),
            // A session refuses an unknown name, so only a preview gets these.
            Some(User::Named(name)) => ids_of(name.as_str(), abilities).unwrap_or((UNPRIVILEGED_ID, UNPRIVILEGED_ID)),
            None if abilities.root == RootPowers::IsTheCaller => (0, 0),
            None if abilities.root == RootPowers::WhereAdmitted && host.uid == 0 => (UNPRIVILEGED_ID, UNPRIVILEGED_ID),
            // Root's files in another user's project would be that user's problem.
            None if host.uid == 0 => {
                settings.workspace.metadata().map(|it| Ids::owning(&it)).map_or((0, 0), |it| (it.uid, it.gid))
            }
            None => (host.uid, host.gid),
        };
        let is_plain = |name: &String| name.chars().all(|c| c.is_ascii_alphanumeric() || "._-@".contains(c));
        let accounts = if SYSTEM.is_windows() { Vec::new() } else { std::fs::read("/etc/passwd").unwrap_or_default() };
        let given_name = if let Some(User::Named(name)) = asked { Some(name.as_str().to_owned()) } else { None };
        let name = given_name
            .or_else(|| name_of(&accounts, uid).map(str::to_owned))
            .or_else(|| host.text("USER").filter(|name| uid == host.uid && is_plain(name)))
            .unwrap_or_else(|| if uid == 0 { "root" } else { "sandbox" }.to_owned());
        // Root's groups own parts of the system, which commands have no business with.
        let groups = if (uid, gid) == (host.uid, host.gid) && uid != 0 { host.groups.clone() } else { Vec::new() };
        let administrator = asked == Some(User::Root) && abilities.root != RootPowers::None;
        let writes_image = administrator || !settings.values.has_project();
        let is_images_own = !settings.values.has_project() && settings.values.user.is_none();
        Self { uid, gid, groups, name, administrator, writes_image, is_images_own }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_user_is_added_and_the_images_accounts_stay() {
        let image = Accounts { passwd: b"root:x:0:0::/root:/bin/sh".to_vec(), group: b"users:x:100:\n".to_vec() };
        let identity = Identity {
            uid: 501,
            gid: 100,
            groups: Vec::new(),
            name: "me".into(),
            administrator: false,
            writes_image: false,
            is_images_own: false,
        };
        let passwd = b"me:x:501:100::/home/me:/bin/sh\nroot:x:0:0::/root:/bin/sh".to_vec();
        assert_eq!(image.with(&identity, Path::new("/home/me")), Accounts { passwd, group: image.group.clone() });
    }
}
