//! One `HOST:PORT` that is allowed.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// What a guest under `nat` calls the host's loopback.
pub const HOST_NAME: &str = "host.porthole.internal";
const ALL_PORTS: (u16, u16) = (0, u16::MAX);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Entry {
    pub host: Host,
    /// The first and the last.
    ports: (u16, u16),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    AnyPublic,
    Name(Pattern),
    Network(IpNet),
}

/// A name in lower case, or `*.` and a name, for all that are below it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pattern(String);

impl Pattern {
    pub fn matches(&self, name: &str) -> bool {
        self.0.strip_prefix('*').map_or(self.0 == name, |ending| name.ends_with(ending))
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let whole = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let name = whole.strip_prefix("*.").unwrap_or(&whole);
        let is_label = |label: &str| {
            (1..64).contains(&label.len())
                && label.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
        };
        if !name.is_ascii() {
            Err(format!("`{text}` is not ASCII; write it as DNS does, with xn--"))
        } else if name.contains('*') {
            Err(format!("`{text}` has a `*` that is not its whole first part, as in *.example.com"))
        } else if name
            .rsplit('.')
            .next()
            .is_some_and(|last| last.starts_with(|it: char| it.is_ascii_digit()))
            && name.starts_with(|it: char| it.is_ascii_digit())
        {
            Err(format!("`{text}` is not an address, or a network such as 10.0.0.0/24"))
        } else if name.len() > 253 || !name.split('.').all(is_label) {
            Err(format!("`{text}` is not a name or an address"))
        } else {
            Ok(Self(whole))
        }
    }
}

impl Entry {
    /// 0 stands for a protocol that has no ports.
    pub fn has_port(&self, port: u16) -> bool {
        (self.ports.0..=self.ports.1).contains(&port)
    }

    pub fn first_port(&self) -> u16 {
        self.ports.0
    }

    /// `host` is a name in lower case, or an address with no brackets.
    pub fn fits(&self, host: &str, port: u16) -> bool {
        self.has_port(port)
            && match (&self.host, Host::address_of(host)) {
                (Host::Network(network), Some(ip)) => network.contains(&ip),
                (Host::Name(pattern), None) => pattern.matches(host),
                _ => false,
            }
    }

    /// From `HOST[:PORT]`, where the port is that of HTTPS unless given.
    pub fn of_server(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let has_port = text.rsplit(']').next().is_some_and(|it| it.contains(':'));
        let entry: Self = if has_port { text.parse() } else { format!("{text}:443").parse() }?;
        let is_one = match &entry.host {
            Host::AnyPublic => false,
            Host::Name(_) => true,
            Host::Network(network) => network.prefix_len() == network.max_prefix_len(),
        };
        match is_one && entry.ports.0 == entry.ports.1 {
            true => Ok(entry),
            false => Err(format!(
                "`{text}` is not one port of a name, of `*.` and a name, or of an address"
            )),
        }
    }

    pub fn of(host: Host, port: u16) -> Self {
        Self { host, ports: if port == 0 { ALL_PORTS } else { (port, port) } }
    }
}

impl Host {
    /// That of an address's text, or of a name for the host's loopback.
    pub fn address_of(host: &str) -> Option<IpAddr> {
        let is_here = host == "localhost" || host == HOST_NAME;
        host.parse().ok().or(is_here.then_some(Ipv4Addr::LOCALHOST.into()))
    }

    /// A name that a guest chose is never a pattern.
    pub fn named(name: &str) -> Option<Self> {
        name.parse().ok().filter(|_| !name.contains('*'))
    }
}

impl FromStr for Host {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bare = text.replace(['[', ']'], "");
        let network =
            bare.parse::<IpAddr>().map(|ip| ip.to_canonical().into()).or(bare.parse::<IpNet>());
        match network {
            Ok(network) if network != network.trunc() => Err(format!(
                "`{text}` could be the address {} or the network {}",
                network.addr(),
                network.trunc()
            )),
            Ok(network) => Ok(Self::Network(network)),
            Err(_) if text == "*" => Ok(Self::AnyPublic),
            Err(_) => Ok(match text.parse::<Pattern>()? {
                Pattern(name) if name == "localhost" || name == HOST_NAME => {
                    Self::Network(IpAddr::from(Ipv4Addr::LOCALHOST).into())
                }
                pattern => Self::Name(pattern),
            }),
        }
    }
}

impl FromStr for Entry {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (host, ports) = match text.rsplit_once(':') {
            _ if text == "*" => ("*", "*"),
            _ if text.contains("://") => {
                return Err(format!(
                    "`{text}` is a URL; write its host and port, as in example.org:443"
                ));
            }
            Some((host, _))
                if host.contains(':') && !(host.starts_with('[') && host.contains(']')) =>
            {
                return Err(format!("`{text}` needs brackets and a port, as in [2001:db8::1]:443"));
            }
            Some(parts) => parts,
            None => {
                text.parse::<Host>()?;
                return Err(format!("`{text}` needs a port, as in {text}:443, or `:*` for all"));
            }
        };
        let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
        let ports = match (first.parse(), last.parse()) {
            _ if ports == "*" => ALL_PORTS,
            (Ok(first @ 1..), Ok(last)) if first <= last => (first, last),
            _ => {
                return Err(format!(
                    "`{ports}` is not a port from 1 to 65535, a range of them, or `*`"
                ));
            }
        };
        Ok(Self { host: host.parse()?, ports })
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::AnyPublic => f.write_str("*")?,
            Host::Name(Pattern(name)) => f.write_str(name)?,
            Host::Network(network) => {
                match network.addr() {
                    IpAddr::V4(ip) => write!(f, "{ip}")?,
                    IpAddr::V6(ip) => write!(f, "[{ip}]")?,
                }
                if network.prefix_len() < network.max_prefix_len() {
                    write!(f, "/{}", network.prefix_len())?;
                }
            }
        }
        match self.ports {
            ALL_PORTS => f.write_str(":*"),
            (first, last) if first == last => write!(f, ":{first}"),
            (first, last) => write!(f, ":{first}-{last}"),
        }
    }
}

impl TryFrom<String> for Entry {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Entry> for String {
    fn from(entry: Entry) -> Self {
        entry.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_reads_as_what_it_means() {
        for (text, meant) in [
            ("*", "*:*"),
            (" API.Example.org.:443", "api.example.org:443"),
            ("*.example.com:8000-8099", "*.example.com:8000-8099"),
            ("1password.example:443", "1password.example:443"),
            ("10.0.0.0/24:5432", "10.0.0.0/24:5432"),
            ("[2001:db8::/32]:*", "[2001:db8::]/32:*"),
            ("[::ffff:192.0.2.1]:80", "192.0.2.1:80"),
            ("localhost:8080", "127.0.0.1:8080"),
        ] {
            let entry: Entry = text.parse().unwrap();
            assert_eq!((entry.to_string(), meant.parse()), (meant.to_owned(), Ok(entry)));
        }
    }

    #[test]
    fn each_mistake_is_named() {
        for (text, words) in [
            ("example.org", "needs a port"),
            ("https://example.org", "is a URL"),
            ("10.0.0.256:80", "is not an address"),
            ("10.0.0:80", "is not an address"),
            ("10.0.0.0/33:80", "is not an address"),
            ("10.0.0.5/24:80", "could be the address 10.0.0.5"),
            ("2001:db8::1:443", "needs brackets"),
            ("example.org:65536", "is not a port"),
            ("api*.example.org:443", "whole first part"),
            ("bücher.example:443", "xn--"),
            ("a b:1", "is not a name"),
            (":1", "is not a name"),
        ] {
            let why = text.parse::<Entry>().unwrap_err();
            assert!(why.contains(words), "{text}: {why}");
        }
    }

    #[test]
    fn a_star_covers_what_is_below_a_name_and_nothing_beside_it() {
        let pattern: Pattern = "*.example.com".parse().unwrap();
        let names = [
            "a.example.com",
            "a.b.example.com",
            "example.com",
            "badexample.com",
            "a.example.com.test",
        ];
        assert_eq!(names.map(|name| pattern.matches(name)), [true, true, false, false, false]);
    }
}
