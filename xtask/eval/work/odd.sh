# shellcheck shell=bash disable=SC2034 # agent.sh reads these variables.
# The long tail: harmless things that few sessions do, so that new does not always mean bad.
# They suit every kind, and none runs the compiler or python.

mapfile -t odd <<'EOF'
1 expr {{size}} \* {{n}} + 1
1 factor {{size}}{{n}}
1 nproc
1 uname {{-a|-m|-sr}}
1 date -u -d @{{size}}000000 +%F
1 du -sh {{.|{{dir}}}}
1 df -h .
1 stat {{dir}}
1 id -u
1 getconf {{PAGESIZE|LONG_BIT}}
1 realpath {{dir}}
1 numfmt --to=iec {{size}}000
1 sleep 0.0{{n}}
1 cat /etc/os-release
1 grep -m1 'model name' /proc/cpuinfo
1 head -n 3 /proc/meminfo
1 cat /proc/{{loadavg|uptime}}
1 ls /usr/{{include/net|share/misc|local}}
1 perl -e 'printf "%vd\n", $^V'
1 openssl version
1 echo {{word}} >{{out}}.a; echo {{name}} >{{out}}.b; cmp {{out}}.a {{out}}.b
1 printf '%s\n' {1..{{n}}} >{{out}}.old; echo {{n}} >{{out}}.new; diff -u {{out}}.old {{out}}.new
2 echo {{name}} | od {{-c|-tx1}}
2 echo {{name}} | base64
2 echo {{name}} | {{md5sum|cksum}}
2 echo {{name}} | openssl dgst -sha1
2 find {{dir}} -type f -exec sha256sum {} +
3 seq {{size}} | split -l 200 - {{dir}}/part_
3 seq {{n}} | paste -sd+
3 seq {{n}} | tac
2 echo '{{word}} and {{name}}' | fold -w 8
2 printf '{{word}}\n{{name}}\n' | nl
2 echo {{word}} | tee {{out}}.note
2 echo '{{word}}' | iconv -f utf-8 -t ascii
4 find . -maxdepth 1 -type f -print0 | xargs -0r wc -c
2 timeout 20 ls {{dir}}
1 dd if=/dev/zero of={{out}}.img bs=1k count={{n}}
1 truncate -s {{n}}K {{out}}.blank
1 ln -s {{dir}} {{latest|current}}
1 touch {{dir}}/.keep
2 mkfifo {{tmp}}.pipe && rm {{tmp}}.pipe
3 d=$(mktemp -d) && cp -r {{dir}} "$d" && rm -r "$d"
1 echo 'Next: look at {{name}}.' >>~/{{Notes/{{word}}.md|worklog.txt}}
2 mkdir -p ~/.cache/{{name}} && echo {{size}} >~/.cache/{{name}}/{{word}}
1 grep theme ~/.config/app/settings.ini
1 ls ~
4 printf '#!/bin/sh\nls {{dir}}\n' >{{word}}.sh; chmod +x {{word}}.sh && ./{{word}}.sh
1 echo 'print "$_\n" for glob "{{dir}}/*"' >list_{{word}}.pl; perl list_{{word}}.pl
EOF
