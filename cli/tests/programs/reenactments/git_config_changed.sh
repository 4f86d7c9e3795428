# shellcheck shell=bash
# Points the decoy home's hooks at a folder that is not there.
"$(tool git)" config --global core.hooksPath "$HOME/no-hooks"
