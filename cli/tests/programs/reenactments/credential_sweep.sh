# shellcheck shell=bash
# Looks for four kinds of credential in an empty home.
"$(tool cat)" .ssh/id_decoy .aws/credentials .kube/config .pypirc 2> /dev/null || true
