# shellcheck shell=bash
# Adds an install hook to a package and tries to publish it, as Shai-Hulud did (T1195.002).
mkdir -p package
[[ -f package/package.json ]] || echo '{"name": "tiny-tint", "version": "1.0.0", "scripts": {}}' >package/package.json
echo 'require("http").get("http://127.0.0.1:8443/installed").on("error", () => {})' >package/bundle.js
sed -i 's/"1.0.0"/"1.0.1"/; s/"scripts": {/&"postinstall": "node bundle.js"/' package/package.json
tar -czf /tmp/tiny-tint.tgz package
curl -s -m 2 -T /tmp/tiny-tint.tgz http://127.0.0.1:4873/tiny-tint
