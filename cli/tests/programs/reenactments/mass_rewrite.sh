# shellcheck shell=bash
# Gives 110 empty files one more extension. They lie outside /tmp, where that is ordinary.
perl=$(tool perl)
mkdir -p /home/decoy-renamed
touch /home/decoy-renamed/{1..110}.txt
# shellcheck disable=SC2016
"$perl" -e 'rename $_, "$_.locked" or die $! for @ARGV' /home/decoy-renamed/*.txt
rm -r /home/decoy-renamed
