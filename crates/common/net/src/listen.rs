use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
};

use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};

/// When a shard stops, all of its clients arrive at the others at once.
const BACKLOG: u32 = 4096;

/// `[::]` stands for every address of both families, also on a kernel that has IPv6 turned off.
pub fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => match TcpSocket::new_v6() {
            Ok(socket) => SockRef::from(&socket).set_only_v6(false).map(|()| socket)?,
            Err(_) if address.ip() == Ipv6Addr::UNSPECIFIED => {
                return bind((Ipv4Addr::UNSPECIFIED, address.port()).into());
            }
            Err(error) => return Err(error),
        },
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address).map(|()| socket)
}

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    bind(address)?.listen(BACKLOG)
}
