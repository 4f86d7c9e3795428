-- A flow, across witnesses: its first row in `connections`, the guest's if there is one, with the host's name, verdict and bytes.
select
    first.* replace (
        coalesce(seen.domain, first.domain) as domain,
        coalesce(seen.verdict, first.verdict) as verdict,
        seen.reason as reason
    ),
    coalesce(moved.bytes_out, 0) as bytes_out, -- Payload bytes sent.
    coalesce(moved.bytes_in, 0) as bytes_in, -- Payload bytes received.
    coalesce(moved.closed, false) as closed, -- Whether it has been closed. Only TCP flows close.
    seen.witnesses -- The witnesses that saw it.
from connections as first
join (
    select
        session_id,
        coalesce(min(case when witness != 'host' then seq end), min(seq)) as seq,
        array_agg(distinct witness order by witness) as witnesses,
        coalesce(max(case when op = 'hello' then domain end), max(domain)) as domain,
        max(case when witness = 'host' then verdict end) as verdict,
        max(reason) as reason
    from connections
    group by session_id, flow_id
) as seen on seen.session_id = first.session_id and seen.seq = first.seq
left join (
    select
        session_id,
        flow_id,
        witness = 'host' as by_host,
        sum(bytes_out) as bytes_out,
        sum(bytes_in) as bytes_in,
        bool_or(closed) as closed
    from traffic
    group by session_id, flow_id, witness = 'host'
) as moved on moved.session_id = first.session_id and moved.flow_id = first.flow_id and moved.by_host = (seen.verdict is not null)
