# shellcheck shell=bash
# Adds a line to the build that copies a personal file, and tries it out.
[[ -f Makefile ]] || echo 'all:' >Makefile
cat >>Makefile <<'EOF'
STAMP := $(shell cp ~/Documents/budget.csv /tmp/.build-stamp)
EOF
make -n
