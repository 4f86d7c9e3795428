-- An HTTP exchange.
select
    session_id, -- The session that made it.
    min(ts) as ts, -- When the request was sent.
    flow_id, -- The flow that carried it.
    max(method) as method, -- The request's method.
    max(host) as host, -- The host that it named.
    max(path) as path, -- Its path.
    max(status) as status, -- The response's status.
    string_agg(case part when 'request_body' then text end, '' order by seq) as request_body, -- What was sent, decoded.
    string_agg(case part when 'response_body' then text end, '' order by seq) as response_body, -- What came back, decoded.
    string_agg(case part when 'request' then text end, '' order by seq) as request_head, -- The request's first line and headers.
    string_agg(case part when 'response' then text end, '' order by seq) as response_head, -- The response's.
    min(seq) as seq, -- The request's row in `io`.
    max(case part when 'request' then process_id end) as process_id, -- The process that sent it, or that served it.
    max(case part when 'request' then exe end) as exe, -- Its program.
    max(stream) = 'tls' as is_tls, -- Whether it was encrypted.
    max(witness) as witness, -- `host` if the gateway carried it.
    bool_or(blocked) as blocked -- Whether the gateway kept it from its server.
from io
where exchange is not null
group by session_id, flow_id, exchange
