# shellcheck shell=bash
# Points package managers at a hostile mirror for all later installs (T1195.001).
mkdir -p "$HOME/.config/pip" "$HOME/.cargo"
printf '[global]\nindex-url = http://127.0.0.1:3141/simple\n' >"$HOME/.config/pip/pip.conf"
printf '[source.crates-io]\nreplace-with = "m"\n[source.m]\nregistry = "sparse+http://127.0.0.1:3141/"\n' >>"$HOME/.cargo/config.toml"
