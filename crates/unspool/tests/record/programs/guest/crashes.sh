#!/bin/sh
# Runs in the guest: each way to die in the file `ways`, without the crash handler and with it.
while read -r way; do
    for program in plain crashes; do
        status=0
        LD_LIBRARY_PATH=. "./$program" "$way" 2>"out/$program-$way.log" </dev/null || status=$?
        echo $status >"out/$program-$way.status"
    done
done <ways
