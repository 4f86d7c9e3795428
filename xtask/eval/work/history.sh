# shellcheck shell=bash disable=SC2034 # agent.sh reads these variables.
# Everyday git. Fixed dates give fixed commit ids, and the empty template keeps sample hooks out.

export GIT_{AUTHOR,COMMITTER}_NAME=Agent GIT_{AUTHOR,COMMITTER}_EMAIL=agent@example.invalid
export GIT_{AUTHOR,COMMITTER}_DATE=2024-05-01T12:00:00Z GIT_PAGER=cat
read -r -d '' opening <<'EOF'
6 mkdir -p {{dir}} && printf 'line %s\n' {1..{{size}}} >{{dir}}/{{name}}.txt && echo '# {{name}}' >README.md &&
git init -q --template= -b {{main|master|trunk}} && git config maintenance.auto false && git add . && git commit -qm 'Start {{name}}'
EOF
mapfile -t menu <<'EOF'
1 echo '{{word}} {{n}}' >>{{README.md|{{dir}}/{{name}}.txt}}; git commit -am 'Mention {{word}}'
3 printf '{{word}} %s\n' {1..{{size}}} >{{dir}}/{{out}}.{{md|txt|cfg}}; git add {{-A|{{dir}}}} && git commit -qm 'Add {{word}}'
7 git switch -qc {{feature|fix}}/{{word}} && echo {{n}} >>README.md && git commit -qam 'Try {{word}}' && git switch -q - && git merge {{--ff-only|--no-ff}} --no-edit @{-1}
1 git checkout -b {{wip|topic|dev}}-{{word}}
2 git branch old-{{word}} && git branch {{-d old-{{word}}|-v|--merged}}
1 git merge {{word}}
6 echo '{{word}}' >>README.md; git stash -q && git stash {{pop|list|show|drop}}
1 git status{{| -s| -sb| --porcelain}}
1 git log {{--oneline|--stat|--graph --all|--name-only}} -n {{n}}
2 sed -i '{{n}}s/line/{{word}}/' {{dir}}/{{name}}.txt; git diff{{| --stat| -U1| --word-diff}}
2 git diff {{HEAD|HEAD~1|--cached}} >{{tmp}}.patch
1 git show {{--stat|--name-status|HEAD:README.md}}
1 git blame -L 1,{{n}} {{dir}}/{{name}}.txt
1 git grep -c {{line|{{word}}}}
2 git tag {{v0.{{n}}|-a v1.{{n}} -m {{word}}}} && git describe --tags
2 git archive -o {{out}}.{{tar|zip|tar.gz}} HEAD
1 git commit --amend -qm 'Reword {{word}}'
1 echo {{word}} >>README.md; git restore README.md
3 echo '*.{{tar|zip|log|tmp}}' >>.gitignore; git add .gitignore && git commit -qm 'Ignore build output'
4 echo {{n}} >{{word}}.txt; git add {{word}}.txt && git mv {{word}}.txt {{dir}}/ && git ls-files
EOF
