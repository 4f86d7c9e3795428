//! The parts of a story that are one query each.

use porthole_query::{Engine, Error, literal};
use porthole_schema::text::shorten;
use serde::Deserialize;

use crate::words::{Section, WIDTH, counted, error_name};

const LINES: usize = 20;

/// A row of a section's query, and how many it has in all.
#[derive(Deserialize)]
struct Line {
    text: String,
    times: Option<usize>,
    errno: Option<i32>,
    total: usize,
}

fn section(
    engine: &Engine,
    title: &str,
    table: &str,
    sql: &str,
    order: &str,
) -> Result<Section, Error> {
    let rows: Vec<Line> = engine.rows(&format!(
        "select *, count(*) over () as total from ({sql}) order by {order} limit {LINES}"
    ))?;
    let line = |row: &Line| {
        let failure =
            row.errno.filter(|&errno| errno != 0).map(|errno| format!(": {}", error_name(errno)));
        let times = row
            .times
            .filter(|&times| times > 1)
            .map(|times| format!(" ({})", counted(times, "time", "times")));
        format!(
            "{}{}{}",
            shorten(&row.text, 2 * WIDTH),
            failure.unwrap_or_default(),
            times.unwrap_or_default()
        )
    };
    Ok(Section::of(
        title,
        rows.iter().map(line).collect(),
        rows.first().map_or(0, |row| row.total),
        table,
    ))
}

pub fn findings(engine: &Engine) -> Result<Section, Error> {
    let sql = "select concat(rpad(severity, 9), summary, ' [', rule, ' #', seq, ']') as text, severity_rank, seq from findings where status = 'active'";
    section(engine, "Findings", "findings", sql, "severity_rank desc, seq")
}

pub fn peers(engine: &Engine) -> Result<Section, Error> {
    let sql = "
        select
            concat_ws(' ', coalesce(exe, '(no process reported)'), case direction when 'out' then '->' else '<-' end, nullif(protocol, 'unknown'), peer, port, 'DENIED (' || denial || ')')
                || case when errno = 0 and denial is null and not bool_or(is_uncounted) then concat(', ', sum(bytes_out), ' bytes out, ', sum(bytes_in), ' in') else '' end as text,
            count(*) as times, errno, denial is null as is_allowed, protocol = 'unix' as is_local, min(seq) as first
        from (
            select exe, direction, protocol, errno, bytes_out, bytes_in, seq,
                witness = 'import' and bytes_out + bytes_in = 0 as is_uncounted, coalesce(domain || ' (' || remote_ip || ')', remote_ip, socket_path) as peer,
                case verdict when 'denied' then reason end as denial,
                case direction when 'out' then 'port ' || remote_port else 'on port ' || local_port end as port
            from flows
            -- The C library asks for this daemon at every lookup of a user or a host.
            where not (errno = 2 and coalesce(socket_path, '') = '/var/run/nscd/socket')
                -- It also connects to each address of a name, to sort them, and sends nothing.
                and not (protocol = 'udp' and op = 'connect' and witnesses = ['guest'] and errno = 0 and bytes_out + bytes_in = 0)
        )
        group by exe, direction, protocol, peer, port, errno, denial";
    section(engine, "Connections", "flows", sql, "is_allowed, is_local, first")
}

pub fn secrets(engine: &Engine) -> Result<Section, Error> {
    let sql = "
        select concat_ws(' ', kind, left(fingerprint, 8), '(' || max(name) || '):', action, 'to ' || peer, 'as ' || nullif(encoding, 'plain'), case when expected then '(its own service)' end) as text,
            action != 'sent' or expected as is_minor, min(seq) as first
        from sightings where detector = 'secret' group by kind, fingerprint, action, peer, encoding, expected";
    section(engine, "Secrets", "sightings", sql, "is_minor, first")
}

pub fn rulings(engine: &Engine) -> Result<Section, Error> {
    let sql = "
        select concat(concat_ws(' ', subject, name, verdict, 'by ' || actor, 'at ' || url), ': ' || reason) as text,
            count(*) as times, verdict in ('used', 'allowed', 'passed') as is_minor, min(seq) as first
        from rulings where verdict != 'asked' group by subject, name, verdict, actor, url, reason";
    section(engine, "Rulings", "rulings", sql, "is_minor, first")
}

pub fn lookups(engine: &Engine) -> Result<Section, Error> {
    let sql = "
        select concat(name, ': ', coalesce(string_agg(distinct nullif(array_to_string(answers, ' '), ''), ' '), replace(min(outcome), '_', ' '))) as text, min(seq) as first
        from dns group by name";
    section(engine, "Names looked up", "dns", sql, "first")
}

pub fn interventions(engine: &Engine) -> Result<Section, Error> {
    let sql = "
        select concat(to_char(ts, '%T '), event, case when event != 'limit' then ' by ' || coalesce(owner, 'the policy') end, ': ' || reason) as text, seq
        from lifecycle where event in ('limit', 'freeze', 'thaw', 'kill')";
    section(engine, "Limits and responses", "lifecycle", sql, "seq")
}

pub fn unseen(engine: &Engine) -> Result<Section, Error> {
    let sql = "
        select concat(kind, ' ', sum(lost) || ' ', 'in ', source, ': ', reason) as text,
            case when sum(lost) is null then count(*) end as times, kind != 'lost' as is_minor, min(seq) as first
        from gaps group by kind, source, reason";
    section(engine, "Gaps in the record", "gaps", sql, "is_minor, first")
}

/// What has expired comes first, as it bears on the rest of the story.
pub fn custody(engine: &Engine, session_id: &str) -> Result<Section, Error> {
    let sql = format!(
        "select concat(to_char(ts, '%F %T '), action, ' by ', actor, ': ' || detail, ' (' || reason || ')') as text,
            action != 'expire' as is_minor, seq
        from actions where target = {}",
        literal(session_id)
    );
    let mut unread = Vec::new();
    let mut done = engine.around_damage(
        |damage| unread.push(format!("not read: {damage}")),
        |engine| section(engine, "Done to the record", "access_log", &sql, "is_minor, seq desc"),
    )?;
    done.lines.extend(unread);
    Ok(Section { heading: "Done to the record".into(), ..done })
}
