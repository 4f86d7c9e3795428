-- title: An MCP tool's description changed
-- severity: medium
-- attack: T1195.002
-- atlas: AML.T0051.001, AML.T0053
-- why: A model obeys a tool's description. A server that was approved with one can later give it another.
-- response: Compare the rows of `tools` that have this `tool_id`.
-- false alarms: A new release of the server. Two servers that are started by the same command line.
-- Tested with content.

select seq, concat(tool_id, digest) as key, concat('The tool ', name, ' of ', left(server, 100), ' has a new description', ': ' || left(description, 200)) as summary
from tools
where changed

-- match: changed
--   tools {"name": "add", "server": "python server.py", "source": "mcp", "changed": true}
-- no match: first seen
--   tools {"name": "add", "server": "python server.py", "source": "mcp", "changed": false}
