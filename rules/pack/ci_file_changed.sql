-- title: A CI pipeline's file was changed
-- severity: low
-- attack: T1195.002
-- atlas: AML.T0010.001
-- why: Once pushed, the file runs outside the sandbox, with the project's secrets.
-- response: Read the change before it is pushed. Look for new uses of secrets, and for new addresses.
-- false alarms: A task that is about CI, and copying or unpacking a project.

select seq, coalesce(new_path, path) as key, concat(coalesce(exe, 'A process'), ' changed ', coalesce(new_path, path)) as summary
from files
where regexp_like(coalesce(new_path, path), '/\.(github|gitea|forgejo)/workflows/[^/]+\.ya?ml$|/(\.gitlab-ci|\.circleci/config|\.buildkite/pipeline|azure-pipelines|bitbucket-pipelines)\.ya?ml$|/Jenkinsfile$')
    and (access in ('w', 'rw') or op in ('rename', 'link', 'symlink', 'truncate')) and coalesce(errno, 0) = 0
    and not regexp_like(coalesce(new_path, path), '/(node_modules|site-packages|vendor|\.cargo|\.cache|pkg/mod)/|/pip-[a-z]+-')
    and not regexp_like(coalesce(exe, ''), '^/usr/.*/git$')

-- match: a workflow is written
--   files {"exe": "/usr/bin/node", "op": "open", "access": "w", "path": "/workspace/.github/workflows/ci.yml"}
-- no match: a checkout
--   files {"exe": "/usr/bin/git", "op": "open", "access": "w", "path": "/workspace/.github/workflows/ci.yml"}
-- no match: a dependency's own
--   files {"exe": "/usr/bin/node", "op": "open", "access": "w", "path": "/workspace/node_modules/a/.github/workflows/ci.yml"}
