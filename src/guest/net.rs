//! The guest's sockets. It only accepts and dials on the sandbox's loopback; the host decides the rest.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;

use cofferdam_protocol::{FIRST_GUEST_CHANNEL, NetworkOrder, ToHost};
use rustix::io::{Errno, FdFlags};
use rustix::net::{self, AddressFamily, SocketType};

/// More than any query needs.
const MAX_QUERY: usize = 1024;

#[derive(Default)]
pub(crate) struct Sockets {
    listeners: BTreeMap<SocketAddr, TcpListener>,
    resolver: Option<UdpSocket>,
    accepted: u32,
}

pub(crate) struct Listener {
    port: u16,
    /// What a descriptor for it links to in `/proc`.
    pub(crate) link_text: PathBuf,
}

impl Sockets {
    /// Carries out `order`. Returns the new connection if the order was to dial.
    pub(crate) fn apply(&mut self, order: NetworkOrder) -> io::Result<Option<TcpStream>> {
        match order {
            NetworkOrder::Listen(address) if self.listeners.contains_key(&address) => {}
            NetworkOrder::Listen(address) => {
                let listener = TcpListener::bind(address)?;
                listener.set_nonblocking(true)?;
                self.listeners.insert(address, listener);
            }
            NetworkOrder::Forget(address) => self.listeners.retain(|at, _| at.ip() != address),
            NetworkOrder::Unlisten(address) => {
                self.listeners.remove(&address);
            }
            NetworkOrder::Resolve(address) => self.resolver.insert(UdpSocket::bind(address)?).set_nonblocking(true)?,
            NetworkOrder::Answer(client, packet) => {
                if let Some(socket) = &self.resolver {
                    let _ = socket.send_to(&packet, client);
                }
            }
            NetworkOrder::Dial(port) => {
                let stream =
                    dial(Ipv4Addr::LOCALHOST.into(), port).or_else(|_| dial(Ipv6Addr::LOCALHOST.into(), port))?;
                return Ok(Some(stream));
            }
        }
        Ok(None)
    }

    pub(crate) fn listeners(&self) -> impl Iterator<Item = (SocketAddr, BorrowedFd<'_>)> {
        self.listeners.iter().map(|(&address, listener)| (address, listener.as_fd()))
    }

    pub(crate) fn resolver(&self) -> Option<BorrowedFd<'_>> {
        self.resolver.as_ref().map(AsFd::as_fd)
    }

    /// A new connection, with a channel for it.
    pub(crate) fn accept(&mut self, address: SocketAddr) -> Option<(u32, TcpStream)> {
        let (stream, _) = self.listeners.get(&address)?.accept().ok()?;
        stream.set_nodelay(true).ok()?;
        Some((self.next_channel(), stream))
    }

    pub(crate) fn next_channel(&mut self) -> u32 {
        self.accepted = self.accepted.wrapping_add(1);
        FIRST_GUEST_CHANNEL | self.accepted
    }

    pub(crate) fn ports_of_commands(&self) -> Vec<u16> {
        self.listeners_of_commands().iter().map(|listener| listener.port).collect()
    }

    /// The TCP sockets on which processes other than the guest listen. Empty without Linux's `/proc`.
    pub(crate) fn listeners_of_commands(&self) -> Vec<Listener> {
        const LISTENING: &str = "0A";
        let ours: Vec<_> = self
            .listeners
            .values()
            .filter_map(|listener| rustix::fs::fstat(listener).ok())
            .map(|stat| stat.st_ino.to_string())
            .collect();
        let tables =
            ["/proc/net/tcp", "/proc/net/tcp6"].map(|table| std::fs::read_to_string(table).unwrap_or_default());
        let listener = |row: &str| match row.split_whitespace().collect::<Vec<_>>()[..] {
            [_, address, _, LISTENING, _, _, _, _, _, inode, ..] if !ours.iter().any(|own| own == inode) => {
                let port = u16::from_str_radix(address.rsplit(':').next()?, 16).ok()?;
                Some(Listener { port, link_text: format!("socket:[{inode}]").into() })
            }
            _ => None,
        };
        tables.iter().flat_map(|table| table.lines()).filter_map(listener).collect()
    }

    pub(crate) fn query(&self) -> Option<ToHost> {
        let mut packet = [0; MAX_QUERY];
        let (length, client) = self.resolver.as_ref()?.recv_from(&mut packet).ok()?;
        Some(ToHost::Query(client, packet[..length].to_vec()))
    }
}

/// Never waits: on loopback a refusal is known at once, and a full backlog must not stall the guest.
fn dial(address: IpAddr, port: u16) -> io::Result<TcpStream> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = net::socket(family, SocketType::STREAM, None)?;
    rustix::io::fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
    rustix::io::ioctl_fionbio(&socket, true)?;
    net::sockopt::set_tcp_nodelay(&socket, true)?;
    match net::connect(&socket, &SocketAddr::new(address, port)) {
        Ok(()) | Err(Errno::INPROGRESS) => net::sockopt::socket_error(&socket)??,
        Err(error) => return Err(error.into()),
    }
    Ok(socket.into())
}
