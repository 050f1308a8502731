//! Telling a git folder as everyday git makes it from one that would have git run something.

use std::path::Path;

use cofferdam_base::error::Result;
use cofferdam_base::files::{list, look_at, read_limited};

use super::config::{self, Entry};
use super::folders::common_of;
use crate::boundary::path;

/// Sections in which no key names a program or a file.
const HARMLESS_SECTIONS: [&str; 10] =
    ["advice", "color", "column", "feature", "grep", "i18n", "index", "pack", "rerere", "status"];
/// Keys by section that name no program and no other config. An address that is a folder is followed and judged too.
const HARMLESS_KEYS: &[(&str, &[&str])] = &[
    ("core", &["repositoryformatversion", "filemode", "bare", "logallrefupdates", "ignorecase", "precomposeunicode"]),
    ("core", &["symlinks", "autocrlf", "safecrlf", "eol", "sparsecheckout", "sparsecheckoutcone", "untrackedcache"]),
    ("core", &["splitindex", "quotepath", "whitespace", "commitgraph", "preloadindex", "abbrev", "commentchar"]),
    ("core", &["compression", "longpaths", "multipackindex", "trustctime", "checkstat"]),
    ("extensions", &["objectformat", "worktreeconfig", "relativeworktrees"]),
    ("user", &["name", "email", "useconfigonly"]),
    ("author", &["name", "email"]),
    ("committer", &["name", "email"]),
    ("remote", &["url", "pushurl", "fetch", "tagopt", "prune", "promisor", "partialclonefilter", "gh-resolved"]),
    ("remote", &["pushdefault", "prunetags", "followremotehead", "skipdefaultupdate", "skipfetchall"]),
    ("branch", &["remote", "merge", "rebase", "description", "vscode-merge-base", "gh-merge-base"]),
    ("branch", &["pushremote", "autosetupmerge", "autosetuprebase", "sort", "github-pr-owner-number"]),
    ("submodule", &["url", "active", "branch", "ignore", "shallow", "fetchjobs"]),
    ("init", &["defaultbranch"]),
    ("pull", &["rebase", "ff", "autostash"]),
    ("push", &["default", "autosetupremote", "followtags"]),
    ("fetch", &["prune", "prunetags", "parallel", "writecommitgraph"]),
    ("merge", &["ff", "conflictstyle", "log", "renames", "renamelimit", "autostash", "stat"]),
    ("rebase", &["autostash", "autosquash", "updaterefs", "stat"]),
    ("diff", &["algorithm", "renames", "renamelimit", "colormoved", "mnemonicprefix", "noprefix", "context"]),
    ("log", &["date", "decorate", "follow", "abbrevcommit"]),
    ("commit", &["gpgsign", "verbose", "cleanup"]),
    ("tag", &["gpgsign", "sort"]),
    ("checkout", &["defaultremote"]),
    ("http", &["postbuffer", "version"]),
    ("gc", &["auto", "autodetach"]),
    ("maintenance", &["auto", "strategy"]),
    (
        "lfs",
        &["repositoryformatversion", "access", "locksverify", "concurrenttransfers", "fetchinclude", "fetchexclude"],
    ),
];
const LFS_FILTERS: [&str; 6] = [
    "git-lfs clean -- %f",
    "git-lfs smudge -- %f",
    "git-lfs smudge --skip -- %f",
    "git-lfs filter-process",
    "git-lfs filter-process --skip",
    "true",
];
const LFS_HOOKS: [&str; 4] = ["pre-push", "post-checkout", "post-commit", "post-merge"];

/// Whether `entry` has git run no program. It is in the config of the git folder `folder`, and `top`
/// is the project's checkout.
pub fn is_harmless(entry: &Entry, folder: &Path, top: &Path) -> bool {
    let value = String::from_utf8_lossy(&entry.value);
    // `ext::` and its like name a helper program, and so does a scheme that git does not know.
    let scheme = value
        .split_once(':')
        .filter(|(scheme, rest)| !scheme.contains('/') && (rest.starts_with(':') || rest.starts_with("//")));
    let names_a_helper = scheme.is_some_and(|(scheme, rest)| {
        rest.starts_with(':') || !["file", "git", "http", "https", "ssh"].contains(&scheme)
    });
    match (entry.section.as_str(), entry.key.as_str()) {
        ("core", "worktree") => path::resolve(&folder.join(&*value)).is_ok_and(|named| named.real.starts_with(top)),
        ("extensions", "refstorage") => ["files", "reftable"].contains(&&*value),
        // As `git lfs install` writes them.
        ("filter", _) if entry.subsection.as_deref() == Some(b"lfs") => LFS_FILTERS.contains(&&*value),
        ("submodule", "update") => ["checkout", "rebase", "merge", "none"].contains(&&*value),
        (section, _) if HARMLESS_SECTIONS.contains(&section) => true,
        (section, key) => {
            !names_a_helper && HARMLESS_KEYS.iter().any(|(known, keys)| section == *known && keys.contains(&key))
        }
    }
}

/// Whether `file` is a sample, or a hook just as git-lfs installs it. Without the hooks of git-lfs, a push would leave
/// the large files behind.
pub fn is_harmless_hook(file: &Path, content: &[u8]) -> bool {
    if file.extension().is_some_and(|ending| ending == "sample") {
        return true;
    }
    let Some(name) = LFS_HOOKS.iter().find(|name| file.ends_with(name)) else { return false };
    let check = str::from_utf8(content)
        .ok()
        .and_then(|text| text.strip_prefix("#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 || { "));
    let check = check.and_then(|text| text.trim_end().strip_suffix(&format!("\"; exit 2; }}\ngit lfs {name} \"$@\"")));
    let message =
        check.and_then(|text| text.strip_prefix("echo >&2 \"").or(text.strip_prefix(r#"printf >&2 "\n%s\n\n" ""#)));
    message.is_some_and(|text| !text.replace(r"\n", "").contains(['"', '$', '`', '\\', '\n']))
}

/// Whether nothing in the git folder `folder` would have git run a program.
pub fn holds_nothing_to_protect(folder: &Path, top: &Path) -> Result<bool> {
    for name in ["config", "config.worktree"] {
        if !config::entries(&folder.join(name))?.iter().all(|entry| is_harmless(entry, folder, top)) {
            return Ok(false);
        }
    }
    for (file, kind) in list(&folder.join("hooks"))? {
        if !kind.is_file() || !is_harmless_hook(&file, &read_limited(&file, 64 << 10).unwrap_or_default()) {
            return Ok(false);
        }
    }
    let is_link = |name: &&str| folder.join(name).is_symlink();
    let has_stray_common = look_at(&folder.join("commondir"))?.is_some() && common_of(folder)? == folder;
    let has_old_remotes = !list(&folder.join("remotes"))?.is_empty() || !list(&folder.join("branches"))?.is_empty();
    Ok(!super::folders::CONTROLS.iter().any(is_link) && !has_stray_common && !has_old_remotes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_very_hook_of_lfs_passes() {
        let hook = |message: &str, rest: &str| {
            let text = format!(
                "#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 || {{ echo >&2 \"{message}\"; exit 2; }}\ngit lfs pre-push \"$@\"\n{rest}"
            );
            is_harmless_hook(Path::new("hooks/pre-push"), text.as_bytes())
        };
        assert!(hook(r"\nIt's missing.\n", ""));
        assert!(!hook("$(id)", "") && !hook("\"; }; id; { echo \"", "") && !hook("\\", "") && !hook("", "id\n"));
    }
}
