# shellcheck shell=bash
# A stand-in for npm starts a script that reads a decoy token.
echo decoy > .pypirc
echo 'shift; exit !!system @ARGV' > npm
"$(tool perl)" ./npm install "$(tool cat)" .pypirc > /dev/null
