#!/bin/sh
# Under `unshare -m`, runs a command with the current folder as its /tmp. A checkout in /tmp stays in reach.
set -e
if checkout=$(echo "$0" | grep -o '^/tmp/[^/]*'); then
    mkdir -p ".${checkout#/tmp}"
    mount --rbind "$checkout" ".${checkout#/tmp}"
fi
mount --no-canonicalize --rbind . /tmp
cd /tmp
exec "$@"
