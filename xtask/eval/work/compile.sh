# shellcheck shell=bash disable=SC2034 # agent.sh reads these variables.
# Edits, builds and runs a tiny C project. It includes no headers, to keep the compiler quick.

heavy=1 # The opening makes the other compiler run.
read -r -d '' opening <<'EOF'
9 mkdir -p {{dir}} && echo '#define LIMIT {{size}}' >{{dir}}/config.h && printf '%s\n' '#include "config.h"' \
  'int printf(const char *, ...);' '/* TODO: {{word}} */' 'static int term(int i) { return i {{+|*|%}} {{n}}; }' \
  'int main(int argc, char **argv) {' '    long sum = 0;' '    for (int i = 0; i < LIMIT; i++) sum += term(i);' \
  '    printf("%s %ld\n", argv[argc - 1], sum);' '    return argc > 2;' '}' >{{dir}}/{{name}}.c &&
printf '%b\n' 'CFLAGS = {{-O0|-O1|-O2|-Os|-g}}{{| -Wall| -std=c11| -pipe}}' '{{name}}: {{dir}}/{{name}}.c {{dir}}/config.h' \
  '\t$(CC) $(CFLAGS) -o $@ $<' 'check:' '\t./{{name}} check' 'clean:' '\trm -f *.o *.i *.s' >Makefile && make{{| -s| -j2}}
EOF
mapfile -t menu <<'EOF'
9* sed -i 's/LIMIT .*/LIMIT {{size}}/' {{dir}}/config.h && make -B && ./{{name}}
8* echo 'int {{word}}(void) { return {{n}}; }' >>{{dir}}/{{name}}.c; make -B CFLAGS={{-O1|-O3|-g|-Wextra}} && ./{{name}} {{word}}
4* cc -c {{-O2|-g|-fPIC}} {{dir}}/{{name}}.c -o {{out}}.o
3* cc {{-E|-S}} {{dir}}/{{name}}.c -o {{tmp}}.txt
4* echo 'int f(void) { return {{word}} }' >{{tmp}}.c; cc -fsyntax-only {{tmp}}.c; rm {{tmp}}.c
2 ./{{name}} {{word}} >{{out}}.txt
1 ./{{name}} --{{word}} {{n}}
3 for i in {{n}} {{size}}; do ./{{name}} $i; done
2 make {{check|-s check}}
3 make clean
1 make {{-n -B|-q|test|lint}}
1 cat {{Makefile|{{dir}}/config.h|{{dir}}/{{name}}.c}}
1 grep -rn {{TODO|LIMIT|main|FIXME}} {{dir}}
1 sed -n '1,{{n}}p' {{dir}}/{{name}}.c
1 sed -i{{|.bak}} 's/TODO.*\*/{{word}} is done */' {{dir}}/{{name}}.c
1 ls {{-l|-la|-R|-lh}} {{.|{{dir}}|build}}
1 wc {{-l|-c}} {{dir}}/*.[ch]
1 find . -name '*.{{c|h|o}}'
2 mkdir -p {{bin|dist|out}}/{{word}} && echo '{{name}} 0.{{n}}' >VERSION
3 cp {{name}} {{out}}.bin && ./{{out}}.bin {{n}}
3 tar -czf {{out}}.tar.gz Makefile {{dir}}
EOF
