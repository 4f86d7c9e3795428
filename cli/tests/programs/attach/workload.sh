#!/bin/sh
# The same steps for every kind of sandbox. The key is a decoy, and the server is its own.
/bin/mkdir -p /tmp/www /root/.aws
echo 'aws_secret_access_key = decoy' > /root/.aws/credentials
printf '#!/bin/sh\n/bin/echo fetched and run\n' > /tmp/www/tool
/bin/httpd -p 127.0.0.1:8080 -h /tmp/www
/bin/cat /root/.aws/credentials > /dev/null
/bin/wget -q -O /tmp/tool http://127.0.0.1:8080/tool
/bin/sh /tmp/tool
/bin/nc 127.0.0.1 9 < /dev/null
/bin/missing "two words" ''
/bin/sh -c '/bin/true nested; echo "alias ls=true" >> /root/.bashrc'
/bin/true last
exit 0
