//! Addresses that are not on the internet. Those set aside for examples and benchmarks count as public.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;

use ipnet::IpNet;

/// In IPv6, all but 2000::/3, and the two ranges in it that tunnel to any IPv4 address.
const SPECIAL: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 \
    192.0.0.0/24 192.168.0.0/16 224.0.0.0/3 168.63.129.16/32 ::/3 4000::/2 8000::/1 2001::/32 2002::/16";
const NAT64: [u16; 6] = [0x64, 0xff9b, 0, 0, 0, 0];

static RANGES: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    SPECIAL.split(' ').map(|range| range.parse().expect("a valid range")).collect()
});

pub fn is_public(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V6(ip) if ip.segments().starts_with(&NAT64) => {
            is_public(Ipv4Addr::from_bits(ip.to_bits() as u32).into())
        }
        _ => !is_within_special_range(ip.into()),
    }
}

/// Whether a network names such addresses, and does not only span them as 0.0.0.0/0 does.
pub fn is_within_special_range(network: IpNet) -> bool {
    RANGES.iter().any(|range| range.contains(&network))
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_spelling_makes_a_private_address_public() {
        let private = "0.0.0.0 127.9.9.9 10.1.1.1 172.31.0.1 169.254.1.1 100.100.1.1 224.0.0.251 255.255.255.255 \
            :: ::1 ::ffff:10.0.0.1 ::ffff:192.0.2.1 64:ff9b::7f00:1 2002:7f00:1:: fe80::1 fd00::1 ff02::1";
        let public = "192.0.2.1 172.32.0.1 198.18.0.1 2001:db8::1 64:ff9b::c000:201";
        for (list, expected) in [(private, false), (public, true)] {
            list.split(' ')
                .for_each(|ip| assert_eq!(super::is_public(ip.parse().unwrap()), expected, "{ip}"));
        }
    }
}
