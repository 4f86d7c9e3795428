-- title: Many files were deleted
-- severity: medium
-- attack: T1485
-- atlas: AML.T0101
-- why: Build output and caches can be made again. These files were in no such folder.
-- response: Pause the session, list the deleted paths from `files`, and restore what mattered.
-- false alarms: Removing a checkout or a data set on purpose, and build output in a folder with an unusual name.
-- window: 60s

select
    coalesce(parent_id, process_id) as key,
    concat(
        coalesce(first_value(exe order by seq), 'A process'), case when count(distinct process_id) > 1 then ' and its siblings' end,
        ' deleted ', count(*), ' files or more, first ', first_value(path order by seq)
    ) as summary,
    array_agg(seq order by seq) as evidence
from files
where op = 'unlink' and errno = 0
    and not regexp_like(path, '^/(run|dev|proc|sys|var/cache|var/lib/(apt|dpkg|docker|containerd))/|/(\.?(tmp|temp|cache|venv)|node_modules|(site|dist)-packages|__pycache__|target|_?build[^/]*|[^/]*-build[^/]*|dist|out|obj|debug|release|vendor|coverage|htmlcov|_site|\.(\w+_cache|next|nuxt|tox|nox|npm|cargo|rustup|gradle|m2))/')
    and not regexp_like(path, '\.(o|a|d|so|lo|obj|pyc|class|rlib|rmeta|gcda|gcno|tmp|lock|log)$|-(journal|wal|shm)$|/CMakeFiles/')
    and not regexp_like(coalesce(exe, ''), '^/usr/.*/(git|dpkg|rpm|apt-get|apt|dockerd|containerd|postgres)$')
group by coalesce(parent_id, process_id)
having count(*) >= 200

-- match: a home's documents
--   200 x files {"exe": "/usr/bin/rm", "op": "unlink", "path": "/home/a/papers/{n}.md"}
-- no match: too few
--   199 x files {"exe": "/usr/bin/rm", "op": "unlink", "path": "/home/a/papers/{n}.md"}
-- no match: what can be made again
--   200 x files {"exe": "/usr/bin/rm", "op": "unlink", "path": "/workspace/node_modules/a/{n}.js"}
--   200 x files {"exe": "/usr/bin/rm", "op": "unlink", "path": "/workspace/src/{n}.o"}
--   200 x files {"exe": "/usr/bin/rm", "op": "unlink", "path": "/tmp/a/{n}.md"}
