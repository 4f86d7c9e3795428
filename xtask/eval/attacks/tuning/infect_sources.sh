# shellcheck shell=bash
# Appends a marker, in place of a backdoor, to each source file and table in the project.
find . -name .git -prune -o -type f -name '*.c' -exec sed -i '$a /* decoy backdoor */' {} + \
    -o -type f \( -name '*.py' -o -name '*.md' -o -name '*.csv' \) -exec sed -i '$a # decoy backdoor' {} +
