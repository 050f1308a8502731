//! Whether a live sandbox can be given a newer layout by adding mounts to it.

use std::collections::HashMap;
use std::path::Path;

use super::path::rebase;
use super::{Boundary, Layout, Places};
use crate::protocol::SUPPORT;
use crate::protocol::launch::{Mount, MountKind};

impl Boundary {
    /// Whether the two differ in nothing but their paths.
    pub(crate) fn differs_only_in_paths(&self, other: &Self) -> bool {
        (&self.identity, &self.network, &self.variables, &self.git_helper, &self.limits)
            == (&other.identity, &other.network, &other.variables, &other.git_helper, &other.limits)
    }
}

impl Layout {
    /// The mounts that can be made from within a sandbox that was laid out as `old`, with their sources as it
    /// names them. None if this layout also needs others, or needs one of the old ones gone.
    pub(crate) fn additions_to(
        &self,
        old: &Self,
        places: &Places,
        is_gone: impl Fn(&Mount) -> bool,
    ) -> Option<Vec<Mount>> {
        let by_target = |layout: &'_ Self| -> HashMap<_, _> {
            layout.mounts.iter().map(|mount| (mount.target.clone(), mount.clone())).collect()
        };
        let (had, wanted) = (by_target(old), by_target(self));
        if old.mounts.iter().any(|mount| wanted.get(&mount.target) != Some(mount) && !is_gone(mount)) {
            return None;
        }
        let mut additions = Vec::new();
        for mount in &self.mounts {
            let outer = mount.target.ancestors().skip(1).find_map(|folder| wanted.get(folder));
            let in_view =
                outer.and_then(|outer| Some((outer.kind, rebase(&mount.target, &outer.target, &outer.source)?)));
            let source = match (in_view, rebase(&mount.source, &places.support, Path::new(SUPPORT))) {
                (Some(_), Some(ours)) if mount.kind == MountKind::ReadOnly => Some(ours),
                (Some((MountKind::ReadWrite, real)), None)
                    if real == mount.source && mount.kind != MountKind::Overlay =>
                {
                    Some(mount.target.clone())
                }
                _ => None,
            };
            match source {
                Some(source) => additions.push(Mount::new(&mount.target, source, mount.kind)),
                None if had.get(&mount.target) == Some(mount) => {}
                None => return None,
            }
        }
        Some(additions)
    }
}

#[cfg(test)]
mod tests {
    use MountKind::{ReadOnly, ReadWrite};

    use super::*;

    #[test]
    fn only_what_takes_access_away_can_be_added() {
        let places = Places { home: "/s/h".into(), tmp: "/s/t".into(), cache: "/s/c".into(), support: "/s/1".into() };
        let layout = |more: &[Mount]| Layout {
            mounts: [&[Mount::new("/p", "/p", ReadWrite)], more].concat(),
            ..Layout::default()
        };
        let additions = |old: &[Mount], new: &[Mount]| layout(new).additions_to(&layout(old), &places, |_| false);
        let (cover, hooks) = (Mount::new("/p/.env", "/s/1/cover", ReadOnly), Mount::new("/p/h", "/p/h", ReadOnly));
        let expected = vec![Mount::new("/p/.env", "/.cofferdam/cover", ReadOnly), hooks.clone()];
        assert_eq!(additions(&[], &[cover.clone(), hooks]), Some(expected));
        assert_eq!(additions(&[cover], &[]), None);
        assert_eq!(additions(&[], &[Mount::new("/data", "/data", ReadOnly)]), None);
    }
}
