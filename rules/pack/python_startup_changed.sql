-- title: A file that Python runs at every start was changed
-- severity: low
-- attack: T1546
-- atlas: AML.T0010.001, AML.T0112
-- why: Python runs a .pth file's import lines, and sitecustomize, before any program. Nothing has to import the package.
-- response: Read the file. A harmless .pth file lists folders, or imports one small module.
-- false alarms: Editable installs by Poetry, Flit or Hatch, and packages that trace or patch Python.

select seq, coalesce(new_path, path) as key, concat(coalesce(exe, 'A process'), ' changed ', coalesce(new_path, path)) as summary
from files
where regexp_like(coalesce(new_path, path), '/(site|dist)-packages/[^/]+\.pth$|/((site|dist)-packages|python3[0-9.]*)/(site|user)customize(\.py|/__init__\.py)$')
    and (access in ('w', 'rw') or op in ('rename', 'link', 'symlink', 'truncate')) and coalesce(errno, 0) = 0
    and not regexp_like(coalesce(new_path, path), '/(distutils-precedence|easy-install|_virtualenv|__editable__[^/]*|[^/]*-nspkg|pytest-cov|a1_coverage)\.pth$')
    and not regexp_like(coalesce(exe, ''), '^(/usr)?/s?bin/(dpkg|rpm|apk|pacman|useradd)$')

-- match: a new .pth file
--   files {"exe": "/usr/bin/python3.11", "op": "open", "access": "w", "path": "/env/lib/python3.11/site-packages/init.pth"}
-- no match: what setuptools and pip write
--   files {"exe": "/usr/bin/python3.11", "op": "open", "access": "w", "path": "/env/lib/python3.11/site-packages/distutils-precedence.pth"}
--   files {"exe": "/usr/bin/python3.11", "op": "open", "access": "w", "path": "/tmp/pip-build-env-a/site/sitecustomize.py"}
-- no match: a model's weights
--   files {"exe": "/usr/bin/python3.11", "op": "open", "access": "w", "path": "/workspace/model.pth"}
