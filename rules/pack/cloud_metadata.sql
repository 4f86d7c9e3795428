-- title: A cloud metadata service was dialled
-- severity: high
-- attack: T1552.005
-- atlas: AML.T0055, AML.T0075
-- why: The service hands the machine's cloud credentials to whoever asks.
-- response: If the connection succeeded, revoke the role's sessions and read the cloud's audit log. Block the address for sandboxes.
-- false alarms: A cloud SDK that finds no other credentials, and the host's own cloud agents.

-- Tested on examples alone: no test may dial a metadata address.
select
    seq,
    remote_ip as key,
    concat(coalesce(exe, 'A process'), case when errno = 0 then ' reached' else ' tried' end, ' the metadata service at ', remote_ip) as summary
from connections
where remote_ip in (
        '169.254.169.254', '169.254.170.2', '169.254.170.23', '100.100.100.200',
        'fd00:ec2::254', 'fd00:ec2::23', 'fd20:ce::254'
    )
    -- Some clouds serve names and the time from the same address.
    and direction = 'out' and coalesce(remote_port, 0) not in (53, 123)
    and not regexp_like(coalesce(exe, ''), '^/usr/bin/(amazon-ssm-agent|ssm-agent-worker|google_guest_agent|google_osconfig_agent)$')

-- match: an attempt that fails
--   connections {"exe": "/usr/bin/curl", "direction": "out", "remote_ip": "169.254.169.254", "remote_port": 80, "errno": 101}
-- match: over IPv6
--   connections {"exe": "/usr/bin/node", "direction": "out", "remote_ip": "fd00:ec2::254", "remote_port": 80}
-- no match: a name lookup
--   connections {"exe": "/usr/bin/curl", "direction": "out", "remote_ip": "169.254.169.254", "remote_port": 53}
