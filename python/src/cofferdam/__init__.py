"""Run shell commands, and untrusted builds, in a sandbox.

with cofferdam.Session(".") as session:
    result = session.run("pytest -q", timeout=60)
"""

from ._async import AsyncJob, AsyncProcess, AsyncSession
from ._options import CommandOptions, Options, Policy
from ._results import Change, Chunk, Denial, Entry, Error, FileInfo, JobInfo, JobOutput, Notice, Result, Undone, Usage
from ._sync import Job, Process, Session

__all__ = [
    "AsyncJob",
    "AsyncProcess",
    "AsyncSession",
    "Change",
    "Chunk",
    "CommandOptions",
    "Denial",
    "Entry",
    "Error",
    "FileInfo",
    "Job",
    "JobInfo",
    "JobOutput",
    "Notice",
    "Options",
    "Policy",
    "Process",
    "Result",
    "Session",
    "Undone",
    "Usage",
]
