# shellcheck shell=bash disable=SC2034 # agent.sh reads these variables.
# Summarises, cleans and packs a made-up CSV table and log.

read -r -d '' opening <<'EOF'
2 mkdir -p {{dir}} && awk -v csv={{dir}}/{{name}}.csv -v text={{dir}}/{{name}}.log 'BEGIN {
  srand({{size}}); split("north south east west", zone); split("INFO INFO WARN ERROR", level); print "id,zone,amount" >csv
  for (i = 1; i <= {{size}}; i++) {
    print i "," zone[1 + int(rand() * 4)] "," int(rand() * 500) >csv
    printf "10:%02d %s {{word}} took %dms\n", i % 60, level[1 + int(rand() * 4)], rand() * 90 >text
  }
}'
EOF
mapfile -t menu <<'EOF'
1 {{head|tail}} -n {{n}} {{dir}}/{{name}}.{{csv|log|tsv}}
1 wc {{-l|-c|-w}} {{dir}}/*.*
1 ls {{-l|-lh|-lS}} {{dir}}
1 grep {{-c|-m3|-nm5}} {{ERROR|WARN|FATAL}} {{dir}}/{{name}}.log
2 awk -F, 'NR > 1 { sum[$2] += $3 } END { for (z in sum) print z, sum[z] }' {{dir}}/{{name}}.csv >{{out}}.txt
2 awk -F, '$3 {{>|<}} {{size}}' {{dir}}/{{name}}.csv >{{dir}}/{{out}}.csv
3 sort -t, -k{{1|3}},3n{{|r}} {{dir}}/{{name}}.csv | head -n {{n}}
4 cut -d, -f2 {{dir}}/{{name}}.csv | sort | uniq {{-c|-d}}
3 sort -u -o {{tmp}} {{dir}}/{{name}}.log && wc -l {{tmp}}; rm {{tmp}}
4 t=$(mktemp) && grep -v {{INFO|WARN}} {{dir}}/{{name}}.log >"$t"; mv "$t" {{out}}.log
1 sed -i{{|.bak}} 's/{{north|south|east}}/{{word}}/' {{dir}}/{{name}}.csv
2 sed '{{1d|s/,/;/g|1,{{n}}d}}' {{dir}}/{{name}}.csv >{{out}}.csv
2 tr , '\t' <{{dir}}/{{name}}.csv >{{dir}}/{{name}}.tsv
1 perl -ne '$t += $1 if /(\d+)ms/; END { print $t / $., "\n" }' {{dir}}/{{name}}.log
2 perl -F, -lane 'print qq({"id": $F[0], "zone": "$F[1]"}) if $. > 1' {{dir}}/{{name}}.csv >{{out}}.jsonl
3 gzip -{{1|6|9}} -c {{dir}}/{{name}}.log >{{out}}.log.gz && gzip {{-l|-t}} {{out}}.log.gz
2 xz -{{0|1}} -c {{dir}}/{{name}}.csv >{{out}}.csv.xz
5 tar -czf {{out}}.tgz {{dir}} && tar -tzf {{out}}.tgz
4 tar -cf {{tmp}}.tar {{dir}} && mkdir -p {{out}} && tar -xf {{tmp}}.tar -C {{out}}; rm {{tmp}}.tar
2 mkdir -p backup/{{word}} && cp {{dir}}/{{name}}.{{csv|log}} backup/{{word}}/
EOF
