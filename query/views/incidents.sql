-- Active findings with one cause.
select
    incident_id, -- The incident's id, as in `findings`.
    first_value(session_id order by ts, seq) as session_id, -- The session that it began in.
    last_value(severity order by severity_rank, seq desc) as severity, -- That of its worst finding.
    max(severity_rank) as severity_rank, -- The severity as a number, 0 to 4.
    last_value(title order by severity_rank, seq desc) as title, -- That of its worst finding.
    count(*) as findings, -- How many findings it has.
    min(ts) as ts, -- When the first of them happened.
    case
        when bool_or(decision = 'true-positive') then 'true-positive'
        when count(decision) < count(*) then 'open'
        when bool_or(decision = 'benign') then 'benign'
        else 'false-positive'
    end as status, -- `true-positive` if any finding is; else `open` while one is undecided; else `benign` or `false-positive`.
    max(assignee) as assignee, -- Who is looking into it.
    array_sort(array_agg(distinct session_id)) as sessions -- Every session that it has findings in.
from findings
left join (
    select finding_id as decided, last_value(decision order by position, seq) as decision from decisions group by finding_id
) on decided = finding_id
left join (
    select incident_id as assigned, last_value(assignee order by position) as assignee from assignments group by incident_id
) on assigned = incident_id
where status = 'active'
group by incident_id
