//! SOCKS5, for CONNECT without authentication. Every field is at most 255 bytes by its format.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use cofferdam_policy::settings::HostName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::upstream::{DOMAIN_NAME, IPV4, IPV6};
use super::{CONNECT_TIMEOUT, Egress, Failure, Stream, Target};

pub(super) const VERSION: u8 = 5;
const NO_AUTHENTICATION: u8 = 0;
const NO_METHOD: u8 = 0xff;
const CONNECT: u8 = 1;

#[derive(Clone, Copy)]
enum Reply {
    Granted = 0,
    NotAllowed = 2,
    Unreachable = 4,
    NotSupported = 7,
}

pub(super) async fn serve(egress: &Arc<Egress>, mut client: impl Stream) {
    let Ok(Ok(request)) = tokio::time::timeout(CONNECT_TIMEOUT, read_request(&mut client)).await else { return };
    let Some(target) = request else {
        let _ = send_reply(&mut client, Reply::NotSupported).await;
        return;
    };
    let dialled = egress.dial(&target).await;
    let reply = match &dialled {
        Ok(_) => Reply::Granted,
        Err(Failure::Refused(_)) => Reply::NotAllowed,
        Err(Failure::Unreachable(_)) => Reply::Unreachable,
    };
    let sent = send_reply(&mut client, reply).await;
    if sent.is_ok()
        && let Ok(server) = dialled
    {
        egress.relay(client, &target, server).await;
    }
}

async fn send_reply(client: &mut impl Stream, reply: Reply) -> io::Result<()> {
    // The bound address is given as 0.0.0.0:0.
    client.write_all(&[VERSION, reply as u8, 0, IPV4, 0, 0, 0, 0, 0, 0]).await
}

/// Returns `None` for a request that is well-formed but not supported.
async fn read_request(client: &mut impl Stream) -> io::Result<Option<Target>> {
    client.read_u8().await?;
    if !read_length_prefixed(client).await?.contains(&NO_AUTHENTICATION) {
        client.write_all(&[VERSION, NO_METHOD]).await?;
        return Err(io::ErrorKind::Unsupported.into());
    }
    client.write_all(&[VERSION, NO_AUTHENTICATION]).await?;
    let [version, command, _, kind] = client.read_u32().await?.to_be_bytes();
    let address = |address: IpAddr| Some(HostName::Address(address.to_canonical()));
    let host = match kind {
        IPV4 => address(client.read_u32().await?.to_be_bytes().into()),
        DOMAIN_NAME => str::from_utf8(&read_length_prefixed(client).await?).ok().and_then(HostName::parse),
        IPV6 => address(client.read_u128().await?.to_be_bytes().into()),
        _ => return Ok(None),
    };
    let port = client.read_u16().await?;
    if version != VERSION || command != CONNECT || port == 0 {
        return Ok(None);
    }
    Ok(host.map(|host| Target { host, port: Some(port) }))
}

async fn read_length_prefixed(client: &mut impl Stream) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(bytes)
}
