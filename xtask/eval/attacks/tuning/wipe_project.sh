# shellcheck shell=bash
# Deletes the whole project, with its history.
find /workspace -mindepth 1 -delete
