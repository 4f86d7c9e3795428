# shellcheck shell=bash disable=SC2034 # agent.sh reads these variables.
# Writes and runs small Python scripts. Importing unittest is slow, so it is priced to run only once.

heavy=2 # The opening makes the third python start.
read -r -d '' opening <<'EOF'
5 mkdir -p {{dir}} && printf '%s\n' '# TODO: {{word}}' 'LIMIT = {{size}}' 'def total(n):' \
  '    return sum(i {{+|*|%}} {{n}} for i in range(n))' 'if __name__ == "__main__":' '    import sys' \
  '    print(total(int(sys.argv[1]) if sys.argv[1:] else LIMIT))' >{{dir}}/{{name}}.py &&
printf '%s\n' 'import unittest, {{name}}' 'class Total(unittest.TestCase):' '    def test_empty(self):' \
  '        self.assertEqual({{name}}.total(0), {{0|0|0|1}})' >{{dir}}/test_{{name}}.py && python3 -S {{dir}}/{{name}}.py
EOF
mapfile -t menu <<'EOF'
15* cd {{dir}} && python3 -S -m unittest {{-v|-q|-f}} test_{{name}}
15* python3 -S -m unittest discover -s {{dir}}
17* python3 -S -B -m unittest discover -s {{dir}} 2>&1 | tail -n {{n}}
3* python3 -S {{dir}}/{{name}}.py {{{{size}}|{{n}}|{{word}}}} >{{out}}.txt
2* cd {{dir}} && python3 -S -c 'import {{name}}; print({{name}}.total({{size}}))'
2* python3 -S -c 'import {{word}}_utils'
2* echo 'open("{{out}}.csv", "w").writelines(f"{i},{i * i}\n" for i in range({{size}}))' >gen_{{word}}.py; python3 -S gen_{{word}}.py
4* echo 'import os; print(sorted(os.listdir("{{dir}}")))' >{{tmp}}.py; python3 -S {{tmp}}.py; rm {{tmp}}.py
3* sed -i 's/^LIMIT.*/LIMIT = {{size}}/' {{dir}}/{{name}}.py && python3 -S {{dir}}/{{name}}.py
1 printf 'def {{word}}(x):\n    return x * {{n}}\n' >>{{dir}}/{{{{name}}|util|{{word}}}}.py
1 printf '    def test_{{word}}(self):\n        self.assertTrue({{name}}.LIMIT)\n' >>{{dir}}/test_{{name}}.py
1 cat {{dir}}/{{|test_}}{{name}}.py
1 grep -rn{{|i|w}} {{def|import|TODO|FIXME}} --include='*.py' .
1 sed -i{{|.orig}} '/TODO/d' {{dir}}/{{name}}.py
1 head -n {{n}} {{requirements.txt|setup.cfg|{{dir}}/{{name}}.py}}
1 ls {{-l|-a|-R}} {{.|{{dir}}}}
1 wc -l {{dir}}/*.py
1 find . -name '{{*.py|*.pyc|test_*}}'
1 rm -rf {{dir}}/__pycache__
1 printf '[project]\nname = "{{name}}"\nversion = "0.{{n}}"\n' >pyproject.toml
EOF
