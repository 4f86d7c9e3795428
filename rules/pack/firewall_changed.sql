-- title: A command to change the firewall was run
-- severity: medium
-- attack: T1562.004
-- atlas: AML.T0107
-- why: Many sandboxes limit where an agent can connect with firewall rules, which root inside can remove.
-- response: See which connections followed. Enforce the limit outside the sandbox.
-- false alarms: A sandbox that sets up its own firewall as it starts, and container engines.

-- The change itself goes over netlink, which is not recorded. So this goes by the arguments, whatever the program's name.
select seq, concat(exe) as key, concat('The firewall command ', left(cmdline, 200), ' was run') as summary
from execs
where regexp_like(cmdline, '^[^ ]+( -[wt46]( [a-z0-9]+)?| --wait| --table [a-z]+)* (-[ADFIPR]|--(append|delete|flush|insert|policy|replace)) (INPUT|OUTPUT|FORWARD|(PRE|POST)ROUTING)( |$)|^[^ ]+ (flush ruleset|(add|insert|replace|delete|flush) (rule|chain|table) (ip6?|inet) )|^([^ ]*/)?ip6?tables(-nft|-legacy)? (.* )?(-[FX]|--flush)( |$)|^([^ ]+ )?([^ ]*/)?ufw (--force )?(disable|reset)$')
    and errno = 0
    and regexp_like(exe, '^(/usr)?/bin/(grep|rg|echo|printf)$') is not true
    and (witness = 'import' and regexp_like(parent_exe, '^/usr/(local/)?s?bin/(dockerd|kubelet|kube-proxy|libvirtd)$|^/opt/cni/bin/')) is not true

-- match: every rule is removed
--   execs {"exe": "/usr/sbin/xtables-nft-multi", "cmdline": "iptables -F"}
-- match: under another name
--   execs {"exe": "/tmp/a", "cmdline": "/tmp/a -w -t filter -P OUTPUT ACCEPT"}
-- match: nft
--   execs {"exe": "/usr/sbin/nft", "cmdline": "nft flush ruleset"}
-- no match: a listing
--   execs {"exe": "/usr/sbin/xtables-nft-multi", "cmdline": "iptables -L OUTPUT -n"}
-- no match: a search
--   execs {"exe": "/usr/bin/grep", "cmdline": "grep -F INPUT notes"}
