//! A peer's address, as people write it and as links carry it.

use std::collections::HashSet;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::Error;

/// A node's UDP port unless it is told otherwise.
pub const DEFAULT_PORT: u16 = 7467;
/// From RFC 1035.
const MAX_NAME_BYTES: usize = 253;

/// A host and a UDP port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Address {
    host: Host,
    port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
enum Host {
    Ip(IpAddr),
    Name(HostName),
}

/// Checked when it is decoded too, since a peer's addresses end up in messages.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
struct HostName(String);

impl TryFrom<String> for HostName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        let valid = name.len() <= MAX_NAME_BYTES && name.bytes().all(allowed) && name.contains(char::is_alphabetic);
        valid.then(|| Self(name.to_ascii_lowercase())).ok_or("not a host name")
    }
}

impl Address {
    /// The UDP port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The address as a socket's, unless its host is a name.
    pub fn socket(&self) -> Option<SocketAddr> {
        match self.host {
            Host::Ip(ip) => Some(SocketAddr::new(ip, self.port)),
            Host::Name(_) => None,
        }
    }

    /// Whether it only has a meaning on one machine.
    pub fn is_loopback(&self) -> bool {
        match &self.host {
            Host::Ip(ip) => ip.is_loopback() || ip.is_unspecified(),
            Host::Name(name) => name.0 == "localhost",
        }
    }

    /// Up to `count` distinct addresses to hand out. Loopback is among them only if there is nothing else.
    pub(crate) fn for_strangers(addresses: impl IntoIterator<Item = Self>, count: usize) -> Vec<Self> {
        let mut seen = HashSet::new();
        let distinct = addresses.into_iter().filter(|address| seen.insert(address.clone()));
        let (near, far): (Vec<_>, Vec<_>) = distinct.partition(Self::is_loopback);
        if far.is_empty() { near } else { far }.into_iter().take(count).collect()
    }

    /// The address that a node at `teller` means by this one. Its loopback is on its own host, and never on ours.
    pub(crate) fn told_from(self, teller: &Self) -> Self {
        if self.is_loopback() && !teller.is_loopback() { teller.with_port(self.port) } else { self }
    }

    /// The start of a multiaddr: `/ip4/…`, `/ip6/…` or `/dns/…`.
    pub fn host_as_multiaddr(&self) -> String {
        match &self.host {
            Host::Ip(ip) => format!("/ip{}/{ip}", if ip.is_ipv4() { 4 } else { 6 }),
            Host::Name(name) => format!("/dns/{}", name.0),
        }
    }

    pub(crate) fn with_port(&self, port: u16) -> Self {
        Self { host: self.host.clone(), port }
    }
}

impl From<SocketAddr> for Address {
    fn from(socket: SocketAddr) -> Self {
        Self { host: Host::Ip(socket.ip().to_canonical()), port: socket.port() }
    }
}

impl FromStr for Address {
    type Err = Error;

    /// Reads `HOST:PORT`, or a host alone for the default port.
    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let with_default = || text.trim_matches(['[', ']']).parse().map(|ip| SocketAddr::new(ip, DEFAULT_PORT));
        if let Ok(socket) = text.parse().or_else(|_| with_default()) {
            return Ok(socket.into());
        }
        let (name, port) = text.split_once(':').map_or((text, Ok(DEFAULT_PORT)), |(name, port)| (name, port.parse()));
        match (HostName::try_from(name.to_owned()), port) {
            (Ok(name), Ok(port)) => Ok(Self { host: Host::Name(name), port }),
            _ => Err(Error::BadAddress(text.to_owned())),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Ip(ip) => SocketAddr::new(*ip, self.port).fmt(f),
            Host::Name(name) => f.pad(&format!("{}:{}", name.0, self.port)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_write_them() {
        for (typed, meant) in [
            ("Example.org:9", "example.org:9"),
            (" 127.0.0.1 ", "127.0.0.1:7467"),
            ("::1", "[::1]:7467"),
            ("[::1]:0", "[::1]:0"),
        ] {
            assert_eq!(typed.parse::<Address>().unwrap().to_string(), meant);
        }
        for wrong in ["", "7467", ":7467", "host:port", "host:70000", "http://host:1", "a\x1bb:1", "1.2.3:4"] {
            assert!(wrong.parse::<Address>().is_err(), "{wrong}");
        }
    }
}
