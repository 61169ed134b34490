#!/bin/sh
# Runs in the guest. Records Ruby, PHP and Perl, and keeps the backtraces that they print.
export BURN_SECONDS=2.5
# They need a newer C library than the guest has.
cp lib/* /lib/

record() {
    name=$1
    shift
    ./unspool record -F 199 --walker kernel -o "out/$name.folded" -o "out/$name.pb.gz" --stats "out/$name.json" -- "$@" \
        >"out/$name.txt" 2>"out/$name.log"
}

record ruby ./ruby --disable-gems known.rb
record yjit ./ruby --disable-gems --yjit --yjit-call-threshold=1 known.rb
# The guest has no time zones, of which PHP warns.
php="./php -d display_errors=stderr"
# shellcheck disable=SC2086 # It is several words.
record php $php known.php
# shellcheck disable=SC2086
record php_jit $php -d zend_extension=/job/opcache.so -d opcache.enable_cli=1 -d opcache.file_update_protection=0 \
    -d opcache.jit=tracing known.php
record perl ./perl known.pl bare
