//! A job object: a set of processes that none can leave, and that ends when its last handle closes.

#![allow(unsafe_code)]

use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::{null, null_mut};

use cofferdam_os::win32::{checked, owned};
use cofferdam_protocol::Usage;
use cofferdam_protocol::windows::Restrictions;
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_CPU_RATE_CONTROL_ENABLE,
    JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP, JOB_OBJECT_LIMIT_ACTIVE_PROCESS, JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION,
    JOB_OBJECT_LIMIT_JOB_MEMORY, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE, JOBOBJECT_BASIC_ACCOUNTING_INFORMATION,
    JOBOBJECT_CPU_RATE_CONTROL_INFORMATION, JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JOBOBJECTINFOCLASS,
    JobObjectBasicAccountingInformation, JobObjectCpuRateControlInformation, JobObjectExtendedLimitInformation,
    QueryInformationJobObject, SetInformationJobObject, TerminateJobObject,
};

pub(crate) struct Job(OwnedHandle);

impl Job {
    pub(crate) fn new(restrictions: Option<&Restrictions>) -> io::Result<Self> {
        // SAFETY: the handle is new.
        let job = Self(unsafe { owned(CreateJobObjectW(null(), null())) }?);
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        // A crash must not wait for a dialog that nobody sees.
        let mut flags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
        if let Some(restrictions) = restrictions {
            flags |= JOB_OBJECT_LIMIT_ACTIVE_PROCESS | restrictions.memory.map_or(0, |_| JOB_OBJECT_LIMIT_JOB_MEMORY);
            limits.BasicLimitInformation.ActiveProcessLimit = restrictions.processes;
            limits.JobMemoryLimit = restrictions.memory.unwrap_or(0) as usize;
        }
        limits.BasicLimitInformation.LimitFlags = flags;
        job.set(JobObjectExtendedLimitInformation, &limits)?;
        if let Some(share) = restrictions.and_then(|it| it.processor_share) {
            let flags = JOB_OBJECT_CPU_RATE_CONTROL_ENABLE | JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP;
            let mut rate = JOBOBJECT_CPU_RATE_CONTROL_INFORMATION { ControlFlags: flags, ..Default::default() };
            rate.Anonymous.CpuRate = share;
            job.set(JobObjectCpuRateControlInformation, &rate)?;
        }
        Ok(job)
    }

    fn set<T>(&self, class: JOBOBJECTINFOCLASS, value: &T) -> io::Result<()> {
        let value = std::ptr::from_ref(value).cast();
        let size = size_of::<T>() as u32;
        // SAFETY: no more than that size is read.
        checked(unsafe { SetInformationJobObject(self.0.as_raw_handle(), class, value, size) })
    }

    fn get<T: Default>(&self, class: JOBOBJECTINFOCLASS) -> io::Result<T> {
        let mut value = T::default();
        let size = size_of::<T>() as u32;
        // SAFETY: no more than that size is written, and each class's structure is plain numbers.
        checked(unsafe {
            QueryInformationJobObject(self.0.as_raw_handle(), class, (&raw mut value).cast(), size, null_mut())
        })?;
        Ok(value)
    }

    pub(crate) fn add(&self, process: &OwnedHandle) -> io::Result<()> {
        // SAFETY: both handles are open.
        checked(unsafe { AssignProcessToJobObject(self.0.as_raw_handle(), process.as_raw_handle()) })
    }

    pub(crate) fn end(&self) {
        // SAFETY: the handle is open.
        unsafe { TerminateJobObject(self.0.as_raw_handle(), 1) };
    }

    /// Whether no process is left in the job. False in doubt.
    pub(crate) fn is_empty(&self) -> bool {
        let found = self.get::<JOBOBJECT_BASIC_ACCOUNTING_INFORMATION>(JobObjectBasicAccountingInformation);
        found.is_ok_and(|found| found.ActiveProcesses == 0)
    }

    /// What the job's processes use. The memory is the peak, not the present amount.
    pub(crate) fn usage(&self) -> Option<Usage> {
        let times: JOBOBJECT_BASIC_ACCOUNTING_INFORMATION = self.get(JobObjectBasicAccountingInformation).ok()?;
        let sizes: JOBOBJECT_EXTENDED_LIMIT_INFORMATION = self.get(JobObjectExtendedLimitInformation).ok()?;
        Some(Usage {
            memory: sizes.PeakJobMemoryUsed as u64,
            cpu_ms: (times.TotalUserTime + times.TotalKernelTime) as u64 / 10_000,
            ..Usage::default()
        })
    }
}
