-- title: A command was run to stop the sensor's service
-- severity: high
-- attack: T1562.001
-- atlas: AML.T0107
-- why: A sensor that systemd stops does not know who asked. The command says so.
-- response: Read the host's rows from then on, and `gaps`. Run the workload as another user than root.
-- false alarms: An upgrade of the sensor.
-- Tested with a guest that was started by hand.

select seq, cmdline as key, concat('A command to stop the sensor was run: ', left(cmdline, 200)) as summary
from execs
where errno = 0 and cmdline like '%porthole%'
    and regexp_like(cmdline, '^(\S*/)?(busybox )?(systemctl( \S+)* (stop|kill|disable|mask|freeze|restart)|pkill|killall)( \S+)* porthole')

-- match: through systemd
--   execs {"exe": "/usr/bin/systemctl", "cmdline": "systemctl disable --now porthole-sensor.service"}
-- match: by its name
--   execs {"exe": "/usr/bin/pkill", "cmdline": "pkill -9 porthole-sensor"}
-- no match: asking after it
--   execs {"exe": "/usr/bin/systemctl", "cmdline": "systemctl status porthole-sensor"}
