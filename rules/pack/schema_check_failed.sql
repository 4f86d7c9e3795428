-- title: A result or the output does not fit its schema
-- severity: medium
-- attack: T1565
-- atlas: AML.T0051
-- why: The policy says what it must look like. A tool that answers otherwise has changed or is being used to carry something else.
-- response: `detail` in `rulings` says what did not fit. Do not rely on the output.
-- false alarms: A schema that is out of date, or a workload that failed before it wrote its answer.
-- Tested with the gateway.

select seq, concat_ws(' ', subject, name) as key, concat('The ', subject, ' of ' || name, ' failed its check: ', reason) as summary
from rulings
where subject in ('result', 'output') and verdict = 'failed'

-- match: a tool's result
--   rulings {"subject": "result", "verdict": "failed", "name": "get_weather", "reason": "it is not JSON"}
-- no match: one that fits
--   rulings {"subject": "output", "verdict": "passed"}
