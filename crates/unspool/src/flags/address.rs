//! An address to listen on, as a flag gives it.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};

/// A port alone is on loopback.
pub(crate) fn parse(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse::<u16>() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let resolved = text
        .replacen("localhost:", "127.0.0.1:", 1)
        .to_socket_addrs();
    let first = resolved.ok().and_then(|mut addresses| addresses.next());
    first.ok_or("write it like 7171, 127.0.0.1:7171 or [::1]:7171".into())
}
