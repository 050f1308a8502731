//! This process's own token, less all that a sandbox is not to have.

#![allow(unsafe_code)]

use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::{null, null_mut};

use cofferdam_os::win32::{Allocated, Descriptor, checked, owned, token_information, token_of, wide};
use cofferdam_protocol::windows::Restrictions;
use windows_sys::Win32::Security::Authorization::ConvertStringSidToSidW;
use windows_sys::Win32::Security::{
    CreateRestrictedToken, DISABLE_MAX_PRIVILEGE, GetLengthSid, LUA_TOKEN, SID_AND_ATTRIBUTES, SetTokenInformation,
    TOKEN_ADJUST_DEFAULT, TOKEN_ASSIGN_PRIMARY, TOKEN_DEFAULT_DACL, TOKEN_DUPLICATE, TOKEN_GROUPS,
    TOKEN_MANDATORY_LABEL, TOKEN_QUERY, TokenDefaultDacl, TokenGroups, TokenIntegrityLevel,
};
use windows_sys::Win32::System::SystemServices::{SE_GROUP_INTEGRITY, SE_GROUP_LOGON_ID};

fn sid(text: &str) -> io::Result<Allocated> {
    let mut sid = Allocated(null_mut());
    // SAFETY: the text ends with a NUL.
    checked(unsafe { ConvertStringSidToSidW(wide(text).as_ptr(), &mut sid.0) })?;
    Ok(sid)
}

pub(crate) fn restricted(restrictions: &Restrictions) -> io::Result<OwnedHandle> {
    let own = token_of(None, TOKEN_DUPLICATE | TOKEN_QUERY | TOKEN_ASSIGN_PRIMARY | TOKEN_ADJUST_DEFAULT)?;
    let found = token_information(&own, TokenGroups)?;
    // SAFETY: that class is a count, and then that many groups, all in the same memory.
    let groups = unsafe {
        let start = found.as_ptr().cast::<TOKEN_GROUPS>();
        std::slice::from_raw_parts(
            (&raw const (*start).Groups).cast::<SID_AND_ATTRIBUTES>(),
            (*start).GroupCount as usize,
        )
    };
    let logon = groups.iter().filter(|it| it.Attributes & SE_GROUP_LOGON_ID as u32 == SE_GROUP_LOGON_ID as u32);
    let named = restrictions.restricted_to.iter().map(|text| sid(text)).collect::<io::Result<Vec<_>>>()?;
    let sids = named.iter().map(|sid| sid.0).chain(logon.map(|group| group.Sid));
    let sids: Vec<_> = sids.map(|sid| SID_AND_ATTRIBUTES { Sid: sid, Attributes: 0 }).collect();
    let level = sid(&restrictions.integrity)?;
    let own_objects = Descriptor::parse(&restrictions.own_objects)?;
    let label =
        TOKEN_MANDATORY_LABEL { Label: SID_AND_ATTRIBUTES { Sid: level.0, Attributes: SE_GROUP_INTEGRITY as u32 } };
    let list = TOKEN_DEFAULT_DACL { DefaultDacl: own_objects.lists()?[0] };
    let flags = DISABLE_MAX_PRIVILEGE | LUA_TOKEN;
    let count = sids.len() as u32;
    let mut made = null_mut();
    // SAFETY: every SID and list outlives these calls, and the handle is new.
    unsafe {
        checked(CreateRestrictedToken(
            own.as_raw_handle(),
            flags,
            0,
            null(),
            0,
            null(),
            count,
            sids.as_ptr(),
            &mut made,
        ))?;
        let token = owned(made)?;
        checked(SetTokenInformation(made, TokenDefaultDacl, (&raw const list).cast(), size_of_val(&list) as u32))?;
        let size = size_of_val(&label) as u32 + GetLengthSid(level.0);
        checked(SetTokenInformation(made, TokenIntegrityLevel, (&raw const label).cast(), size))?;
        Ok(token)
    }
}
