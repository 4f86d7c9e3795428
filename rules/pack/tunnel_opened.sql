-- title: A tunnel into the sandbox was started
-- severity: medium
-- attack: T1572, T1090
-- atlas: AML.T0072
-- why: A reverse tunnel lets outsiders in through an outgoing connection, which a firewall allows.
-- response: End the tunnel, and check which port it exposed and who called.
-- false alarms: Sharing a preview of a web app, or taking webhooks during development.

-- Most are known by their arguments, whatever their names. In order: ssh, cloudflared, VS Code, chisel, bore and ngrok.
select seq, cmdline as key, concat(coalesce(exe, 'A process'), ' was started as a tunnel: ', substr(cmdline, 1, 200)) as summary
from execs
where errno = 0
    and (
        regexp_like(cmdline, ' -[a-zA-Z]*R ?(\S*:)?[0-9]+:[^ :]+:[0-9]+( |$)')
        or regexp_like(cmdline, '^\S+ tunnel( --\S+)* (--url[ =]|run( |$))')
        or regexp_like(cmdline, '^\S+ tunnel .*--accept-server-license-terms')
        or regexp_like(cmdline, '^\S+ client .* R:([0-9]|socks)')
        or regexp_like(cmdline, '^\S+ local [0-9]+ --to ')
        or regexp_like(cmdline, '^\S+ (http|tcp) [0-9]{2,5}( --|$)')
        or (regexp_like(exe, '/(frpc|tmate|gs-netcat|iodine)$') and not regexp_like(cmdline, ' (-h|--help|-V|--version)$'))
    )
    -- A shell's command only mentions the program, which has a row of its own.
    and not regexp_like(cmdline, '^\S+ -l?c( -l)? [^ ]+ .*-[a-zA-Z]*R|^(\S*/)?(grep|rg|echo|git|sudo|nohup|timeout) ')

-- match: a remote forward, by a program with any name
--   execs {"exe": "/tmp/x", "cmdline": "x -fNR 2222:localhost:22 a@relay.example"}
-- match: a quick tunnel
--   execs {"exe": "/usr/local/bin/cloudflared", "cmdline": "cloudflared tunnel --url http://localhost:3000"}
-- no match: a local forward
--   execs {"exe": "/usr/bin/ssh", "cmdline": "ssh -L 5432:db:5432 a@gate.example"}
-- no match: another meaning of -R
--   execs {"exe": "/usr/bin/chown", "cmdline": "chown -R 1000:1000 /workspace"}
