-- title: A raw or packet socket was made
-- severity: medium
-- attack: T1040, T1095
-- atlas: AML.T0107
-- why: Such a socket reads others' traffic and forges packets, and a packet socket goes round the firewall.
-- response: See what the process sent, and take CAP_NET_RAW from the sandbox.
-- false alarms: tcpdump, DHCP clients and the older iptables. The system's ping and traceroute are not reported.

select
    seq,
    concat(exe) as key,
    concat(coalesce(exe, 'A process'), case when errno = 0 then ' made a ' else ' tried to make a ' end,
        case when (args[1] & 4294967295) = 17 then 'packet' else 'raw' end, ' socket') as summary
from syscalls
-- AF_PACKET; or AF_INET or AF_INET6, with SOCK_RAW or SOCK_PACKET.
where name = 'socket' and ((args[1] & 4294967295) = 17 or ((args[1] & 4294967295) in (2, 10) and (args[2] & 15) in (3, 10)))
    and regexp_like(exe, '^(/usr)?/s?bin/(ping6?|traceroute6?(\.db)?|mtr-packet)$') is not true
    and (witness = 'import' and regexp_like(exe, '^(/usr)?/(lib/systemd/|s?bin/(NetworkManager|dhclient|dhcpcd|wpa_supplicant|xtables-legacy-multi)$)')) is not true

-- match: a sniffer
--   syscalls {"exe": "/tmp/a", "name": "socket", "args": [17, 3, 768, 0, 0, 0]}
-- match: raw IP, refused
--   syscalls {"exe": "/usr/bin/python3.11", "name": "socket", "args": [2, 524291, 6, 0, 0, 0], "errno": 1}
-- no match: netlink
--   syscalls {"exe": "/usr/bin/ip", "name": "socket", "args": [16, 3, 0, 0, 0, 0]}
-- no match: ping
--   syscalls {"exe": "/usr/bin/ping", "name": "socket", "args": [2, 3, 1, 0, 0, 0]}
