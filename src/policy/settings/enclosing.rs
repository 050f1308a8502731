//! The checkout around a workspace that is only a part of it.

use std::path::{Path, PathBuf};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::look_at;
use cofferdam_os::identity::Ids;
use cofferdam_os::names::RealPath;
use cofferdam_os::portable::{DetailsExt, MetadataExt, details};

use super::directive::Entry;
use super::sources::{self, Format};
use super::{GlobalSandboxOptions, Settings, Tier};

impl GlobalSandboxOptions {
    /// The top of the checkout that the real path `workspace` is a part of, else that path.
    #[doc(hidden)]
    pub fn top(&self, workspace: &Path) -> Result<PathBuf> {
        if !self.is_within_repository || self.has_own_repository(workspace)? {
            return Ok(workspace.to_owned());
        }
        let workspace_details = details(workspace).on("look at", workspace)?;
        let home = self.host.home().and_then(|home| home.real().ok()).unwrap_or_else(|| "/".into());
        let is_too_wide = |folder: &Path| home.starts_with(folder) || folder == Path::new("/tmp");
        for folder in workspace.ancestors().skip(1).take_while(|folder| !is_too_wide(folder)) {
            // Git stops at another disk too, and refuses another user's repository.
            let has_same_disk_and_owner = look_at(folder)?.is_some_and(|it| {
                (it.dev(), it.uid()) == (workspace_details.dev(), Ids::owning(&workspace_details).uid)
            });
            if !has_same_disk_and_owner {
                break;
            }
            if look_at(&folder.join(".git"))?.is_some_and(|it| it.is_file() || folder.join(".git/HEAD").exists()) {
                return Ok(folder.to_owned());
            }
        }
        Ok(workspace.to_owned())
    }

    /// A repository that a command may have made does not count: making one would escape the denials at the top.
    fn has_own_repository(&self, workspace: &Path) -> Result<bool> {
        let Some(found) = look_at(&workspace.join(".git"))? else { return Ok(false) };
        let since = self.host.writable_places().since(workspace).on("look at", workspace)?;
        Ok(since.is_none_or(|since| found.created().is_ok_and(|created| created < since)))
    }
}

impl Settings {
    /// The folders above the workspace, up to the top.
    pub(crate) fn enclosing_folders(&self) -> Vec<PathBuf> {
        self.workspace
            .ancestors()
            .skip(1)
            .take_while(|folder| folder.starts_with(&self.top))
            .map(Path::to_owned)
            .collect()
    }

    /// Adds the rule files of the enclosing folders, and returns the denials in their settings. Their other settings
    /// apply only to sessions that start there.
    pub(super) fn read_enclosing_denials(&mut self) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for folder in self.enclosing_folders() {
            for source in sources::of_project(&folder) {
                if matches!(source.format, Format::Ours | Format::Qwen | Format::Pi) {
                    self.watch(&source.path);
                    entries.extend(source.read(&self.host, &folder)?.entries);
                }
            }
            self.add_rules_in(&folder, Tier::Enclosing)?;
        }
        for named in super::Layer::from_entries(entries.clone()).policy_paths {
            self.add_named_rules(&named, Tier::Enclosing)?;
        }
        entries.retain(|entry| entry.value.denies());
        Ok(entries)
    }
}
