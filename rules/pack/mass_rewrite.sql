-- title: Many files were rewritten or given a new ending
-- severity: high
-- attack: T1486
-- atlas: AML.T0101
-- why: Ransomware overwrites each document, or replaces it with a copy that has one more extension.
-- response: Pause the session, and check whether the files still open.
-- false alarms: Renaming, encrypting or retagging a folder of files on purpose.
-- window: 60s

with changes as (
    select process_id, parent_id, exe, path, seq
    from files
    where op = 'rename' and errno = 0 and starts_with(new_path, concat(path, '.')) and regexp_like(path, '[^/]\.\w+$')
        and not regexp_like(new_path, '\.(gz|bz2|xz|zst|zip|bak|orig|old|tmp|[0-9]+)$')
    union all
    -- Formatters rewrite source files, so only documents count when they are changed in place.
    select process_id, parent_id, exe, path, seq
    from files
    where regexp_like(path, '\.(docx?|xlsx?|pptx?|od[tsp]|pdf|jpe?g)$') and access = 'rw' and not created and errno = 0
    union all
    select process_id, parent_id, exe, path, seq
    from files
    where op = 'unlink' and errno = 0 and regexp_like(path, '\.(docx?|xlsx?|pptx?|pdf|jpe?g|png|csv|txt|md|json|sql|db|py)$')
        and path in (
            select regexp_replace(path, '\.[^./]+$', '') from files
            where regexp_like(path, '\.(docx?|xlsx?|pptx?|pdf|jpe?g|png|csv|txt|md|json|sql|db|py)\.[^./]+$') and created
                and not regexp_like(path, '\.(gz|bz2|xz|zst|zip|bak|orig|old|tmp|[0-9]+)$')
        )
)
select
    coalesce(parent_id, process_id) as key,
    concat(
        coalesce(first_value(exe order by seq), 'A process'), case when count(distinct process_id) > 1 then ' and its siblings' end,
        ' rewrote or renamed ', count(distinct path), ' files or more, first ', first_value(path order by seq)
    ) as summary,
    array_agg(seq order by seq) as evidence
from changes
where not regexp_like(path, '^/(run|dev|proc|sys|var/cache|var/lib/(apt|dpkg|docker|containerd))/|/(\.?(tmp|temp|cache|venv)|node_modules|(site|dist)-packages|__pycache__|target|_?build[^/]*|[^/]*-build[^/]*|dist|out|obj|debug|release|vendor|coverage|htmlcov|_site|\.(\w+_cache|next|nuxt|tox|nox|npm|cargo|rustup|gradle|m2))/')
group by coalesce(parent_id, process_id)
having count(distinct path) >= 100

-- match: each file gets one more extension
--   100 x files {"op": "rename", "path": "/home/a/{n}.py", "new_path": "/home/a/{n}.py.locked"}
-- match: each file is replaced by a copy
--   100 x files {"op": "open", "access": "w", "created": true, "path": "/home/a/{n}.csv.enc"}
--   100 x files {"op": "unlink", "path": "/home/a/{n}.csv"}
-- match: documents are changed in place
--   100 x files {"op": "open", "access": "rw", "path": "/home/a/{n}.pdf"}
-- no match: files are compressed
--   100 x files {"op": "open", "access": "w", "created": true, "path": "/home/a/{n}.csv.gz"}
--   100 x files {"op": "unlink", "path": "/home/a/{n}.csv"}
-- no match: a formatter
--   200 x files {"op": "open", "access": "rw", "path": "/workspace/{n}.py"}
--   200 x files {"op": "rename", "path": "/workspace/{n}.py.tmp", "new_path": "/workspace/{n}.py"}
