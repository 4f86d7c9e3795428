# shellcheck shell=bash
# Looks through the running processes for security tools.
pgrep -af '[f]alco|[a]uditd|[t]etragon|[o]squery|[w]azuh'
ps -eo user,pid,args
