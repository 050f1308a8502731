//! SOCKS5, for CONNECT without authentication. Every field is at most 255 bytes by its format.

use std::io;
use std::net::IpAddr;

use cofferdam_policy::settings::HostName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Egress, Failure, PATIENCE, Stream, Target};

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

pub(super) async fn serve(egress: &Egress, mut client: impl Stream) {
    let Ok(Ok(request)) = tokio::time::timeout(PATIENCE, read_request(&mut client)).await else { return };
    let server = match request {
        Some(target) => egress.dial(&target).await.map(|server| (target, server)).map_err(|failure| match failure {
            Failure::Refused(_) => Reply::NotAllowed,
            Failure::Unreachable(_) => Reply::Unreachable,
        }),
        None => Err(Reply::NotSupported),
    };
    let reply = server.as_ref().err().copied().unwrap_or(Reply::Granted);
    if let (Ok(()), Ok((target, server))) =
        (client.write_all(&[VERSION, reply as u8, 0, 1, 0, 0, 0, 0, 0, 0]).await, server)
    {
        egress.carry(client, &target, server).await;
    }
}

/// None for a request that is well-formed but not one that we carry out.
async fn read_request(client: &mut impl Stream) -> io::Result<Option<Target>> {
    client.read_u8().await?;
    if !counted(client).await?.contains(&NO_AUTHENTICATION) {
        client.write_all(&[VERSION, NO_METHOD]).await?;
        return Err(io::ErrorKind::Unsupported.into());
    }
    client.write_all(&[VERSION, NO_AUTHENTICATION]).await?;
    let [version, command, _, kind] = client.read_u32().await?.to_be_bytes();
    let address = |address: IpAddr| Some(HostName::Address(address.to_canonical()));
    let host = match kind {
        1 => address(client.read_u32().await?.to_be_bytes().into()),
        3 => str::from_utf8(&counted(client).await?).ok().and_then(HostName::parse),
        4 => address(client.read_u128().await?.to_be_bytes().into()),
        _ => return Ok(None),
    };
    let port = client.read_u16().await?;
    Ok(host
        .filter(|_| (version, command) == (VERSION, CONNECT) && port > 0)
        .map(|host| Target { host, port: Some(port) }))
}

async fn counted(client: &mut impl Stream) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await.map(|_| bytes)
}
