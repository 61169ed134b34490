//! Asks the kernel which user has the other end of a TCP connection over loopback, as `ss -e` does.
//! The messages are those of `sock_diag(7)`.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

use bytemuck::{Pod, Zeroable};
use nix::libc;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};
use unspool_linux::procfs;

use crate::output::http::Connection;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const INET_DIAG_NOCOOKIE: u32 = u32::MAX;

/// `struct nlmsghdr`
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    length: u32,
    kind: u16,
    flags: u16,
    sequence: u32,
    sender: u32,
}

/// `struct inet_diag_sockid`. Ports and addresses are in network order.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct SocketId {
    source_port: [u8; 2],
    destination_port: [u8; 2],
    source: [u8; 16],
    destination: [u8; 16],
    interface: u32,
    cookie: [u32; 2],
}

/// `struct inet_diag_req_v2`, after its header.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Question {
    header: Header,
    family: u8,
    protocol: u8,
    extensions: u8,
    padding: u8,
    states: u32,
    id: SocketId,
}

/// `struct inet_diag_msg`
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Answer {
    family: u8,
    state: u8,
    timer: u8,
    retransmits: u8,
    id: SocketId,
    expires: u32,
    receive_queue: u32,
    send_queue: u32,
    uid: u32,
    inode: u32,
}

/// The user who made the client's socket. The error says why that is not known.
pub(super) fn of_client(connection: Connection) -> io::Result<u32> {
    let id = SocketId {
        source_port: connection.client.port().to_be_bytes(),
        destination_port: connection.server.port().to_be_bytes(),
        source: address_bytes(connection.client),
        destination: address_bytes(connection.server),
        interface: 0,
        cookie: [INET_DIAG_NOCOOKIE; 2],
    };
    let family = if connection.client.is_ipv4() {
        libc::AF_INET
    } else {
        libc::AF_INET6
    };
    let answer = ask(family, id)?;
    // Two answers would give the wrong user. If the connection is gone, the kernel describes
    // whatever listens on the client's port instead. And a socket that its process has closed stays
    // for a while with no inode, and then reads as root's.
    if answer.id.destination_port != id.destination_port || answer.inode == 0 {
        return Err(io::Error::other("no process has its other end"));
    }
    if stands_for_unmapped_users(answer.uid) {
        return Err(io::Error::other(
            "its user may be outside this user namespace",
        ));
    }
    Ok(answer.uid)
}

fn address_bytes(address: SocketAddr) -> [u8; 16] {
    let mut bytes = [0; 16];
    match address.ip() {
        IpAddr::V4(ip) => bytes[..4].copy_from_slice(&ip.octets()),
        IpAddr::V6(ip) => bytes = ip.octets(),
    }
    bytes
}

fn ask(family: i32, id: SocketId) -> io::Result<Answer> {
    let question = Question {
        header: Header {
            length: size_of::<Question>() as u32,
            kind: SOCK_DIAG_BY_FAMILY,
            flags: libc::NLM_F_REQUEST as u16,
            ..Header::zeroed()
        },
        family: family as u8,
        protocol: libc::IPPROTO_TCP as u8,
        states: u32::MAX,
        id,
        ..Question::zeroed()
    };
    let protocol = SockProtocol::NetlinkSockDiag;
    let kernel = socket::socket(
        AddressFamily::Netlink,
        SockType::Datagram,
        SockFlag::SOCK_CLOEXEC,
        protocol,
    )?;
    socket::send(
        kernel.as_raw_fd(),
        bytemuck::bytes_of(&question),
        MsgFlags::empty(),
    )?;

    // The kernel has answered by the time that `send` returns. Attributes that do not fit are cut
    // off.
    let mut bytes = [0; size_of::<Header>() + size_of::<Answer>()];
    let length = socket::recv(kernel.as_raw_fd(), &mut bytes, MsgFlags::MSG_DONTWAIT)?;
    let (header, body) = bytes.split_at(size_of::<Header>());
    if bytemuck::pod_read_unaligned::<Header>(header).kind != SOCK_DIAG_BY_FAMILY
        || length < bytes.len()
    {
        return Err(io::Error::other(
            "the kernel lists no such socket here, or lacks CONFIG_INET_DIAG",
        ));
    }
    Ok(bytemuck::pod_read_unaligned(body))
}

/// In a user namespace, all the users that have no id in it read as one, which is usually `nobody`.
fn stands_for_unmapped_users(uid: u32) -> bool {
    let overflow_uid = procfs::sysctl("overflowuid").unwrap_or(65534);
    let map = std::fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    let maps_every_user = map.split_whitespace().eq(["0", "0", "4294967295"]);
    i64::from(uid) == overflow_uid && !maps_every_user
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_client_has_its_user_only_while_it_is_open() {
        for address in ["127.0.0.1:0", "[::1]:0"] {
            let listener = TcpListener::bind(address).unwrap();
            let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            let (mut accepted, peer) = listener.accept().unwrap();
            let connection = Connection {
                client: peer,
                server: accepted.local_addr().unwrap(),
            };
            assert_eq!(
                of_client(connection).unwrap(),
                nix::unistd::geteuid().as_raw()
            );

            drop(client);
            assert_eq!(accepted.read(&mut [0]).unwrap(), 0);
            assert!(of_client(connection).is_err());
        }
    }

    #[test]
    fn a_listener_on_the_clients_port_is_not_taken_for_the_client() {
        let client = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let connection = Connection {
            client: client.local_addr().unwrap(),
            server: server.local_addr().unwrap(),
        };
        assert!(of_client(connection).is_err());
    }
}
