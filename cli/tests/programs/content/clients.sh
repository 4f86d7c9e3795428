#!/bin/bash
# The same token over TLS, from each kind of client. Its arguments are two TLS ports.
set -euo pipefail

url=https://localhost:$1 header="X-Note: $NOTE_TOKEN"
curl --silent --show-error --cacert cert.pem --header "$header" "$url/curl"
wget --quiet --ca-certificate cert.pem --header "$header" --output-document - "$url/wget"
NODE_EXTRA_CA_CERTS=cert.pem node --eval "require('https').get('$url/node', { headers: { 'X-Note': process.env.NOTE_TOKEN } }, it => it.resume())"
/usr/bin/python3 -c "
import http.client, os, ssl
peer = http.client.HTTPSConnection('localhost', $1, context=ssl.create_default_context(cafile='cert.pem'))
peer.request('GET', '/python', headers={'X-Note': os.environ['NOTE_TOKEN']})
peer.getresponse().read()"
./static_client "$1" "GET /static HTTP/1.0"$'\r\n'"$header"$'\r\n\r\n'
/usr/bin/python3 interleaved.py "$1" "$2"

# A library that was not there when the session began.
installed=$(mktemp --directory)
cp /usr/lib/x86_64-linux-gnu/libssl.so.3 "$installed"
LD_LIBRARY_PATH=$installed curl --silent --show-error --cacert cert.pem --header "$header" "$url/installed"
rm -r "$installed"
