//! Having git sign commits through the ssh agent, with no key file in the sandbox.

use std::path::Path;

use cofferdam_base::error::Result;
use cofferdam_base::files::read_limited;
use cofferdam_os::stamp::Stamps;

use super::config::{Config, locate};
use super::{GlobalConfig, common_of, folder_of};

const KEY_KINDS: [&str; 3] = ["ssh-", "ecdsa-", "sk-"];
const MAX_KEY_BYTES: u64 = 16 << 10;

/// The git settings that sign through the agent. Empty unless git signs with an ssh key in the checkout at `top`.
pub(in crate::boundary) fn settings(global: &GlobalConfig, top: &Path) -> Result<Vec<(String, String)>> {
    let mut files = Vec::new();
    if let Some(folder) = folder_of(top)? {
        files.push(common_of(&folder)?.join("config"));
    }
    let own = Config::read(&files, global.home.as_deref(), &mut Stamps::default())?;
    let of_checkout = |section, key| own.values(section, key).next_back().map(<[u8]>::to_vec);
    let value = |section, key| of_checkout(section, key).or_else(|| global.value(&format!("{section}.{key}")));
    if value("gpg", "format").as_deref() != Some(b"ssh") {
        return Ok(Vec::new());
    }
    // A signer of the user's own would look for an agent that only the host has.
    let mut settings = vec![("gpg.ssh.program".to_owned(), "ssh-keygen".to_owned())];
    // With an image, the user's own `gpg` section is not copied.
    settings.push(("gpg.format".to_owned(), "ssh".to_owned()));
    if let Some(named) = value("user", "signingkey") {
        let file = locate(&named, Some(top), global.home.as_deref());
        let files = file.iter().flat_map(|file| [file.with_added_extension("pub"), file.clone()]);
        let texts = [named.clone()].into_iter().chain(files.filter_map(|file| read_limited(&file, MAX_KEY_BYTES).ok()));
        let Some(key) = texts.into_iter().find_map(|text| public_key(&text)) else { return Ok(Vec::new()) };
        settings.push(("user.signingKey".to_owned(), format!("key::{key}")));
    }
    for (section, key) in [("commit", "gpgsign"), ("tag", "gpgsign"), ("tag", "forcesignannotated")] {
        let name = format!("{section}.{key}");
        if of_checkout(section, key).is_none() && global.is_on(&name) {
            settings.push((name, "true".to_owned()));
        }
    }
    Ok(settings)
}

/// The public key in `text`, and never anything else of it, since a command may have chosen the file.
fn public_key(text: &[u8]) -> Option<String> {
    let mut words = str::from_utf8(text).ok()?.trim_start_matches("key::").split_ascii_whitespace();
    let kind = words.next()?;
    let key = words.next()?;
    let is_public_key = KEY_KINDS.iter().any(|start| kind.starts_with(start)) && key.starts_with("AAAA");
    if is_public_key { Some(format!("{kind} {key}")) } else { None }
}
