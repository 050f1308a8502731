//! Pulling an image from its registry.

use std::time::{Duration, Instant};

use bollard::query_parameters::CreateImageOptions;
use cofferdam_base::error::{Error, ErrorKind, Result};
use cofferdam_base::notice::{Notice, Progress};
use futures::StreamExt;

use super::{ImageContext, credentials, name};
use crate::engine::{Cause, FailureKind};

/// The least time between two notices that count bytes.
pub(super) const PROGRESS_INTERVAL: Duration = Duration::from_millis(50);

pub(super) async fn pull(supply: ImageContext<'_>, image: &str) -> Result<()> {
    let ImageContext { engine, observer, .. } = supply;
    observer(Notice::progress(format_args!("pulling {image}")));
    let (repository, tag) = name::split(image);
    let options =
        CreateImageOptions { from_image: Some(repository.into()), tag: Some(tag.into()), ..Default::default() };
    let login = credentials::find(engine.kind, supply.settings, observer, name::registry(image)).await;
    let mut reports = engine.api.create_image(Some(options), None, login);
    let mut last = Instant::now();
    while let Some(report) = reports.next().await {
        let report = report.map_err(|error| {
            let cause = Cause(error);
            Error::new(ErrorKind::Image, format_args!("{} could not pull {image}", engine.kind))
                .because(&cause)
                .with_remedy(
                    remedy(&cause).unwrap_or("check the name, or use --image host for this machine's own tools"),
                )
        })?;
        let (Some(layer), Some(status), Some(detail)) = (report.id, report.status, report.progress_detail) else {
            continue;
        };
        let [done, total] = [detail.current, detail.total].map(|bytes| bytes.unwrap_or(0).max(0) as u64);
        if total == 0 || last.elapsed() >= PROGRESS_INTERVAL {
            last = Instant::now();
            let notice = Notice::progress(format_args!("{layer}: {status}"));
            observer(notice.of_layer(Progress { layer, done, total }));
        }
    }
    observer(Notice::progress(format_args!("pulled {image}")));
    Ok(())
}

/// What to do, if a registry refused or was out of reach, or the engine had no room.
pub(super) fn remedy(cause: &Cause) -> Option<&'static str> {
    match cause.kind() {
        FailureKind::NoLogin => {
            Some("check the name, and log in to the registry with `docker login` or `podman login`")
        }
        FailureKind::NoRegistry => {
            Some("no registry is in reach: check the network, or use --image host for this machine's own tools")
        }
        FailureKind::FullDisk => Some("free some space on the engine's disk"),
        _ => None,
    }
}
