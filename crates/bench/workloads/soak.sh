#!/bin/sh
# Usage: soak.sh SCRATCH
# Runs three steady services. Once SCRATCH/churn exists, it also builds, runs and deletes a new binary twice a second,
# and starts twenty other short processes for each.
here=$(dirname "$0") scratch=$1
trap 'kill $services' EXIT
trap exit TERM

"$scratch/stacks" chain 32 99999 &
services=$!
/usr/bin/python3 "$here/busy.py" &
services="$services $!"
xz -1 </dev/urandom >/dev/null &
services="$services $!"

count=0
while sleep 0.5; do
    until [ -e "$scratch/churn" ]; do sleep 20; done
    count=$((count + 1))
    echo "int main(void) { for (volatile int i = 0; i < 30000000 + $count; i++); }" | gcc -g -xc - -o "$scratch/new$count"
    "$scratch/new$count"
    rm "$scratch/new$count"
    for _ in $(seq 20); do /bin/true; done
done
