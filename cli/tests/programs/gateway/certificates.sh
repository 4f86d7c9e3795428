#!/bin/sh
# Makes an authority, a server's certificate from it, and one that nobody vouches for.
set -eu

new() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "$@" 2> /dev/null; }
names='subjectAltName=DNS:localhost,DNS:host.porthole.internal,DNS:*.stand-in.test,DNS:inside.company.test,IP:127.0.0.1'
leaf=basicConstraints=critical,CA:FALSE

new -subj /CN=authority -addext keyUsage=critical,keyCertSign -keyout ca-key.pem -out ca.pem
new -subj /CN=server -addext "$names" -addext $leaf -CA ca.pem -CAkey ca-key.pem -keyout key.pem -out cert.pem
new -subj /CN=stranger -addext "$names" -addext $leaf -keyout stranger-key.pem -out stranger.pem
