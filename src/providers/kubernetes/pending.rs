//! Waiting for a Job's pod to run, and saying why it does not yet.

use std::time::Duration;

use cofferdam_base::error::{Error, ErrorKind, Result};
use cofferdam_base::notice::{Notice, Observer};
use futures::StreamExt;
use hyper::Method;
use kube::api::WatchEvent;
use serde_json::Value;

use super::api::Api;
use super::spec::SANDBOX_LABEL;

/// Long enough for a new node and a large image.
const START_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// A start that takes no longer needs no notice, and no look at the cluster's events.
const USUAL_START_TIME: Duration = Duration::from_secs(4);
/// How long to wait for the pod to appear, after a warning that it is not allowed.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq)]
enum Stage {
    Running,
    Waiting(String),
    Failed(ErrorKind, String),
}

fn stage(pod: &Value) -> Stage {
    let describe = |object: &Value| {
        let parts: Vec<_> = [&object["reason"], &object["message"]].into_iter().filter_map(Value::as_str).collect();
        parts.join(": ")
    };
    let status = &pod["status"];
    let state = &status["containerStatuses"][0]["state"];
    let unscheduled = status["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|condition| condition["type"] == "PodScheduled" && condition["status"] == "False");
    match state["waiting"]["reason"].as_str() {
        _ if state.get("running").is_some() => Stage::Running,
        _ if state.get("terminated").is_some() => Stage::Failed(ErrorKind::Unavailable, describe(&state["terminated"])),
        _ if status["phase"] == "Failed" => Stage::Failed(ErrorKind::Unavailable, describe(status)),
        Some("ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName") => {
            Stage::Failed(ErrorKind::Image, describe(&state["waiting"]))
        }
        Some("CreateContainerError" | "CreateContainerConfigError" | "RunContainerError") => {
            Stage::Failed(ErrorKind::Unavailable, describe(&state["waiting"]))
        }
        Some(_) => Stage::Waiting(describe(&state["waiting"])),
        None => Stage::Waiting(unscheduled.map_or_else(|| "it has a node".to_owned(), describe)),
    }
}

/// The last warning about the object `name`. There is none under the smallest Role, which may not read events.
async fn last_warning(api: &Api, name: &str) -> Option<Value> {
    let events = format!("events?fieldSelector=type%3DWarning,involvedObject.name%3D{name}");
    api.call(Method::GET, &events, None).await.ok()?.body["items"].as_array()?.last().cloned()
}

fn not_admitted(why: &str) -> Error {
    let remedy = if why.contains("seccompProfile") {
        "this namespace denies what closes a pod's network: use one with Pod Security `baseline`, or accept the \
         cluster's network with --network cluster"
    } else {
        "change pod_template, the limits or the namespace to suit that"
    };
    Error::unenforceable(format_args!("the cluster does not admit the pod: {why}"), remedy)
}

/// `warnings` came with the Job, which is accepted even if its pod will not be.
pub(super) async fn running_pod(api: &Api, job: &str, warnings: &[String], observer: &Observer) -> Result<Value> {
    let began = tokio::time::Instant::now();
    let mut ticks = tokio::time::interval_at(began + USUAL_START_TIME, POLL_INTERVAL);
    let mut name: Option<String> = None;
    let mut why = "the cluster has not made it yet".to_owned();
    let mut last_notice = String::new();
    let failure = |error| api.failure("watch a pod", &error);
    loop {
        let request = api.request(Method::GET, &format!("pods?watch=1&labelSelector={SANDBOX_LABEL}%3D{job}"), None)?;
        let events = api.client.request_events::<Value>(request).await.map_err(failure)?;
        let mut events = std::pin::pin!(events);
        loop {
            tokio::select! {
                event = events.next() => match event.transpose().map_err(failure)? {
                    Some(WatchEvent::Added(pod) | WatchEvent::Modified(pod)) => match stage(&pod) {
                        Stage::Running => return Ok(pod),
                        Stage::Waiting(now) => {
                            name = pod["metadata"]["name"].as_str().map(str::to_owned);
                            why = now;
                        }
                        Stage::Failed(kind, why) => {
                            let remedy = "name an image that the cluster's nodes can pull and run, with --image";
                            return Err(Error::new(kind, format_args!("the pod did not start: {why}")).with_remedy(remedy));
                        }
                    },
                    Some(WatchEvent::Deleted(_)) => return Err(Error::unavailable("the pod was deleted before it ran", "try again")),
                    Some(WatchEvent::Bookmark(_)) => {}
                    Some(WatchEvent::Error(_)) | None => break,
                },
                _ = ticks.tick() => {
                    let event = last_warning(api, name.as_deref().unwrap_or(job)).await.unwrap_or_default();
                    let now = event["message"].as_str().unwrap_or(&why);
                    let violation = warnings.iter().find(|warning| warning.contains("would violate"));
                    if event["reason"] == "FailedCreate" && !now.contains("exceeded quota") {
                        return Err(not_admitted(now));
                    }
                    if let Some(warning) = violation && name.is_none() && began.elapsed() > ADMISSION_TIMEOUT {
                        return Err(not_admitted(warning));
                    }
                    if began.elapsed() > START_TIMEOUT {
                        let message = format_args!("the pod has not started in 10 minutes: {now}");
                        return Err(Error::unavailable(message, "ask for less with --memory, --cpus or pod_template"));
                    }
                    if last_notice != now {
                        last_notice = now.to_owned();
                        observer(Notice::progress(format_args!("waiting for the pod of {job}: {now}")));
                    }
                }
            }
        }
        // The server ends a watch when it likes.
        ticks.tick().await;
    }
}
