#!/bin/sh
# Runs in a guest whose processor has shadow stacks: each program without them, and then with them.
mkfifo ready

for state in off on; do
    # glibc is to overlook the libraries that do not claim to work with them. shadow_entry.c acts on this too.
    [ $state = off ] || export GLIBC_TUNABLES=glibc.cpu.aarch64_gcs=3
    for way in traces cost smash; do
        ./shadow $way >out/$state-$way.log 2>&1 || echo "status $?" >>out/$state-$way.log
    done
    # The rest takes more than one task.
    [ "$(uname -m)" = aarch64 ] || continue
    ./shadow thread >out/$state-thread.log 2>&1
    ./traces >out/$state-usual.log 2>&1
    for way in sleep spin; do
        ./shadow $way >ready &
        cat ready
        ./unspool dump -p $! >out/$state-$way.log 2>&1
        kill $!
    done
done
