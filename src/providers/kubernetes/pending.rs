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

/// For a new node and a large image.
const PATIENCE: Duration = Duration::from_secs(10 * 60);
const INTERVAL: Duration = Duration::from_secs(2);
/// A start that takes no longer needs no word, and no look at the cluster's events.
const USUAL: Duration = Duration::from_secs(4);
/// With a warning that the pod is not allowed, for one to appear all the same.
const WARNED_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq)]
enum Stage {
    Running,
    Waiting(String),
    Failed(ErrorKind, String),
}

fn stage(pod: &Value) -> Stage {
    let words = |it: &Value| {
        let parts: Vec<_> = [&it["reason"], &it["message"]].into_iter().filter_map(Value::as_str).collect();
        parts.join(": ")
    };
    let (status, state) = (&pod["status"], &pod["status"]["containerStatuses"][0]["state"]);
    let unmet = status["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|it| it["type"] == "PodScheduled" && it["status"] == "False");
    match state["waiting"]["reason"].as_str() {
        _ if state.get("running").is_some() => Stage::Running,
        _ if state.get("terminated").is_some() => Stage::Failed(ErrorKind::Unavailable, words(&state["terminated"])),
        _ if status["phase"] == "Failed" => Stage::Failed(ErrorKind::Unavailable, words(status)),
        Some("ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName") => {
            Stage::Failed(ErrorKind::Image, words(&state["waiting"]))
        }
        Some("CreateContainerError" | "CreateContainerConfigError" | "RunContainerError") => {
            Stage::Failed(ErrorKind::Unavailable, words(&state["waiting"]))
        }
        Some(_) => Stage::Waiting(words(&state["waiting"])),
        None => Stage::Waiting(unmet.map_or_else(|| "it has a node".to_owned(), words)),
    }
}

/// The last warning about the object `name`. The least Role may not read events, and then there is none.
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
    let mut ticks = tokio::time::interval_at(began + USUAL, INTERVAL);
    let (mut name, mut why, mut said) = (None::<String>, "the cluster has not made it yet".to_owned(), String::new());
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
                        Stage::Waiting(now) => (name, why) = (pod["metadata"]["name"].as_str().map(str::to_owned), now),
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
                    match violation {
                        _ if event["reason"] == "FailedCreate" && !now.contains("exceeded quota") => return Err(not_admitted(now)),
                        Some(warning) if name.is_none() && began.elapsed() > WARNED_PATIENCE => return Err(not_admitted(warning)),
                        _ if began.elapsed() > PATIENCE => {
                            let message = format_args!("the pod has not started in 10 minutes: {now}");
                            return Err(Error::unavailable(message, "ask for less with --memory, --cpus or pod_template"));
                        }
                        _ if said != now => {
                            said = now.to_owned();
                            observer(Notice::progress(format_args!("waiting for the pod of {job}: {now}")));
                        }
                        _ => {}
                    }
                }
            }
        }
        // The server ends a watch when it likes.
        ticks.tick().await;
    }
}
