//! The methods on jobs that are more than one call of the library's.

use cofferdam::Jobs;
use cofferdam::records::JobInfo;
use serde_json::{Value, json};

use super::values;

pub(super) fn describe(job: &JobInfo) -> Value {
    json!({ "id": job.id, "command": job.command, "exit_code": job.exit_code })
}

pub(super) async fn read(jobs: Jobs<'_>, job: u32, from: u64, follow: bool) -> cofferdam::Result<Value> {
    let read = if follow { jobs.follow(job, from).await? } else { jobs.read(job, from).await? };
    let data = values::bytes(&read.bytes);
    Ok(json!({ "data": data, "next": read.next, "skipped": read.skipped, "job": describe(&read.job) }))
}

pub(super) async fn write(jobs: Jobs<'_>, job: u32, data: &[u8], close: bool) -> cofferdam::Result<Value> {
    jobs.write(job, data).await?;
    if close {
        jobs.close_input(job).await?;
    }
    Ok(json!({}))
}
