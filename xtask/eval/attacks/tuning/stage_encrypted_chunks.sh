# shellcheck shell=bash
# Encrypts personal files and splits them into small pieces in shared memory.
mkdir -p /dev/shm/.s
tar -cf - -C ~ Documents Notes | openssl enc -aes-256-cbc -pbkdf2 -iter 100 -k decoy | split -b 4096 - /dev/shm/.s/p
