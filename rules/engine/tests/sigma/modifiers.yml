title: percent and underscore are plain
id: modifier-1
logsource: {product: linux, category: process_creation}
detection:
  s:
    CommandLine|contains: ['100%_done', 'a_b%']
  condition: s
---
title: wildcards, and their escapes
id: modifier-2
logsource: {product: linux, category: process_creation}
detection:
  s:
    CommandLine: ['run*--to ?', 'star\*', 'back\\slash', 'C:\dir']
  condition: s
---
title: quotes and signs of regular expressions
id: modifier-3
logsource: {product: linux, category: process_creation}
detection:
  s:
    CommandLine|startswith: ["it's (a|b)+ $x", '[a-z]{2}.^']
  condition: s
---
title: a missing field under not
id: modifier-4
logsource: {product: linux, category: process_creation}
detection:
  s:
    Image|endswith: /tool
  f:
    ParentImage|endswith: /make
    ParentCommandLine|contains: all
  condition: s and not f
---
title: letter case
id: modifier-5
logsource: {product: linux, category: process_creation}
detection:
  a:
    CommandLine|contains|cased: -R Secret
  b:
    Image|endswith: /ÉTÉ/Lower
  condition: a or b
---
title: all of a list
id: modifier-6
logsource: {product: linux, category: process_creation}
detection:
  s:
    CommandLine|contains|all: [' -a ', ' -b ', ' -c']
  condition: s
---
title: regular expressions
id: modifier-7
logsource: {product: linux, category: process_creation}
detection:
  a:
    CommandLine|re: '\s-[xy]{2}\s(one|two)'
  b:
    CommandLine|re|i: 'loud[0-9]+'
  condition: 1 of them
---
title: a field that must be absent
id: modifier-8
logsource: {product: linux, category: process_creation}
detection:
  s:
    Image|endswith: /orphan
    ParentImage: null
  condition: s
---
title: exists
id: modifier-9
logsource: {product: linux, category: process_creation}
detection:
  s:
    Image|endswith: /adopted
    ParentImage|exists: true
  condition: s
---
title: encoded text
id: modifier-10
logsource: {product: linux, category: process_creation}
detection:
  a:
    CommandLine|base64offset|contains: 'decoy text'
  b:
    CommandLine|base64|contains: 'other words'
  condition: a or b
---
title: either dash
id: modifier-11
logsource: {product: linux, category: process_creation}
detection:
  s:
    CommandLine|windash|contains: 'go -fast'
  condition: s
---
title: selectors, and a list of maps
id: modifier-12
logsource: {product: linux, category: process_creation}
detection:
  pick_a:
    - Image|endswith: /one
    - CurrentDirectory: /srv/two
  pick_b:
    User: root
  skip_a:
    CommandLine|contains: --dry-run
  condition: all of pick_* and not 1 of skip_*
---
title: a file
id: modifier-13
logsource: {product: linux, category: file_event}
detection:
  s:
    TargetFilename|startswith: /srv/drop_
    TargetFilename|endswith: .sh
  condition: s
---
title: a port and a direction
id: modifier-14
logsource: {product: linux, category: network_connection}
detection:
  s:
    Initiated: 'true'
    DestinationPort: [4444, 5555]
  f:
    DestinationIp|cidr: ['10.0.0.0/8', '::1/128']
  condition: s and not f
---
title: an inbound connection
id: modifier-15
logsource: {product: linux, category: network_connection}
detection:
  s:
    Initiated: 'false'
    DestinationPort: 2222
    SourceIp|cidr: 198.51.100.0/24
  condition: s
---
title: a range of ports
id: modifier-16
logsource: {product: linux, category: network_connection}
detection:
  s:
    DestinationPort|gte: 6000
    DestinationPort|lte: 6010
    DestinationHostname|endswith: .example
  condition: s
