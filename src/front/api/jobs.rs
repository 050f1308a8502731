//! Requests about jobs that take more than one call of the library, and their results.

use cofferdam::Jobs;
use cofferdam::records::{JobInfo, JobOutput};
use serde::Serialize;

pub(crate) struct ReadRequest {
    pub(crate) job: u32,
    /// The position in the job's output to start at.
    pub(crate) from: u64,
    /// Whether to wait until there is more output, or the job has ended.
    pub(crate) follow: bool,
}

impl ReadRequest {
    pub(crate) async fn send(&self, jobs: &Jobs<'_>) -> cofferdam::Result<JobOutput> {
        if self.follow { jobs.follow(self.job, self.from).await } else { jobs.read(self.job, self.from).await }
    }
}

/// Where a read has got to. Each interface adds the bytes in its own encoding.
#[derive(Serialize)]
pub(crate) struct ReadResult<Bytes> {
    #[serde(flatten)]
    bytes: Bytes,
    next: u64,
    skipped: u64,
    job: JobInfo,
}

impl<Bytes> ReadResult<Bytes> {
    pub(crate) fn new(output: JobOutput, encode: impl FnOnce(&[u8]) -> Bytes) -> Self {
        Self { bytes: encode(&output.bytes), next: output.next, skipped: output.skipped, job: output.job }
    }
}

pub(crate) struct WriteRequest {
    pub(crate) job: u32,
    pub(crate) data: Vec<u8>,
    /// Whether to end the job's input afterwards.
    pub(crate) close: bool,
}

impl WriteRequest {
    pub(crate) async fn send(&self, jobs: &Jobs<'_>) -> cofferdam::Result<()> {
        // Closing an input that is closed already is no error, though writing to it is.
        let only_closes = self.close && self.data.is_empty();
        if !only_closes {
            jobs.write(self.job, &self.data).await?;
        }
        if self.close {
            jobs.close_input(self.job).await?;
        }
        Ok(())
    }
}

#[derive(Serialize)]
pub(crate) struct ListResult {
    pub(crate) jobs: Vec<JobInfo>,
}
