//! Closing the network of a pod from inside, since a cluster may accept a NetworkPolicy and ignore it.

use std::{fs, io};

use cofferdam_protocol::failure::Facility;
use rustix::process::{getegid, geteuid};

use crate::step::Step;
use crate::sys;

pub(crate) fn isolate() -> io::Result<()> {
    let uid = geteuid().as_raw();
    let gid = getegid().as_raw();
    let network = || fs::read_link("/proc/self/ns/net");
    let leave = || {
        let pod_network = network()?;
        sys::unshare_user()?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
        fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?;
        sys::unshare_network()?;
        if network()? == pod_network { Err(io::Error::other("it is still the pod's")) } else { sys::raise_loopback() }
    };
    leave().step_using(Facility::Namespaces, "make a network of its own")
}
