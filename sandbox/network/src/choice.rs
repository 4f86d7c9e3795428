//! What `--net` takes.

use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

const FORM: &str = "expected none, nat or tap:NAME,ip=CIDR,gw=IP[,dns=IP]";

#[derive(Clone, Debug, PartialEq)]
pub enum Net {
    None,
    Nat,
    Tap(TapOptions),
}

/// `ip` and `gw` can each be given for IPv4 and for IPv6.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TapOptions {
    pub name: String,
    pub addresses: Vec<IpNet>,
    pub gateways: Vec<IpAddr>,
    pub resolver: Option<IpAddr>,
}

impl FromStr for Net {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "none" => Ok(Self::None),
            "nat" => Ok(Self::Nat),
            _ => tap(text.strip_prefix("tap:").ok_or(FORM)?).map(Self::Tap),
        }
    }
}

fn tap(text: &str) -> Result<TapOptions, String> {
    let mut parts = text.split(',');
    let mut tap =
        TapOptions { name: parts.next().unwrap_or_default().to_owned(), ..TapOptions::default() };
    for part in parts {
        let address = |text: &str| text.parse().map_err(|_| format!("`{text}` is not an address"));
        match part.split_once('=').ok_or(FORM)? {
            ("ip", text) => tap.addresses.push(text.parse().map_err(|_| {
                format!("`{text}` is not an address with its prefix, such as 10.0.0.2/24")
            })?),
            ("gw", text) => tap.gateways.push(address(text)?),
            ("dns", text) => tap.resolver = Some(address(text)?),
            (key, _) => return Err(format!("a tap has no `{key}`; {FORM}")),
        }
    }
    let is_on_link = |gateway: &&IpAddr| {
        matches!(gateway, IpAddr::V6(ip) if ip.is_unicast_link_local())
            || tap.addresses.iter().any(|network| network.contains(*gateway))
    };
    match tap.gateways.iter().find(|gateway| !is_on_link(gateway)) {
        _ if tap.name.is_empty() || tap.addresses.is_empty() || tap.gateways.is_empty() => {
            Err(FORM.to_owned())
        }
        Some(gateway) => Err(format!("the gateway {gateway} is not in the network of any `ip`")),
        None => Ok(tap),
    }
}
