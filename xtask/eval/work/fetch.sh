# shellcheck shell=bash disable=SC2034 # agent.sh reads these variables.
# Downloads from and posts to its own server. Nothing that is downloaded is ever run.

export no_proxy=127.0.0.1 # A proxy in the environment must not draw the requests elsewhere.
slot["url"]=http://127.0.0.1:8080
slot["curl"]='curl -sS -m 20'
slot["wget"]='wget -nv -t 1 -T 20 --no-netrc' # By default it looks for logins in ~/.netrc.

# The pid is read at once, since a later step may remove the file.
opened() { read -r server <server.pid; }
finish() { [[ ${server-} ]] && step "kill $server"; }

read -r -d '' opening <<'EOF'
5 mkdir -p {{dir}} && printf '%s,{{word}}\n' {1..{{size}}} >{{name}}.csv && perl {{here}}/server.pl >server.pid
EOF
mapfile -t menu <<'EOF'
2 {{curl}} {{-i|-I|-f}} {{url}}/{{health|status|version}}
2 {{curl}} -o {{dir}}/{{out}}.csv {{url}}/{{name}}.csv?rows={{size}}
2 cd {{dir}} && {{curl}} -O {{url}}/files/{{word}}.{{txt|csv|log}}
2 {{curl}} -o /dev/null -w '%{http_code} %{size_download}\n' {{url}}/{{{{word}}|missing}}
2 {{curl}} -f {{url}}/missing/{{word}}
2 {{curl}} -L -D {{out}}.headers -o {{dir}}/{{word}}.txt {{url}}/moved
3 {{curl}} -o {{dir}}/page#1.csv '{{url}}/{{name}}?page=[1-{{2|3|5}}]'
4 {{curl}} {{url}}/{{word}}.log?rows={{size}} | {{wc -l|tail -n 3|grep -c 7}}
4 {{curl}} -o {{tmp}} {{url}}/{{word}}.txt && head -n {{n}} {{tmp}}; rm -f {{tmp}}
2 {{curl}} -H 'Content-Type: application/json' -d '{"{{word}}": {{n}} }' {{url}}/api/{{name}}
2 {{curl}} {{--data-binary @|-F file=@|-T }}{{name}}.csv {{url}}/upload
4 gzip -c {{name}}.csv >{{tmp}}.gz && {{curl}} --data-binary @{{tmp}}.gz {{url}}/upload; rm {{tmp}}.gz
2 {{curl}} -X {{DELETE|PUT}} {{url}}/api/{{name}}/{{n}}
2 {{wget}} -P {{dir}} {{url}}/files/{{word}}.{{csv|txt}}
2 {{wget}} -O {{out}}.txt {{url}}/{{moved|missing|{{name}}?rows={{size}}}}
2 {{wget}} --spider {{url}}/{{word}}
2 {{wget}} -O - {{--post-file={{name}}.csv|--post-data={{word}}={{n}}}} {{url}}/upload
1 ls {{-l|-lh|-R}} {{.|{{dir}}}}
1 wc -c {{name}}.csv {{dir}}/*
1 tail -n {{n}} access.log
EOF
