#!/bin/sh
# Usage: reports.sh SCRATCH PROGRAM
# Has a build of unspool in SCRATCH convert and compare the large profiles there, again and again.
set -e
scratch=$1 unspool=$1/$2
cd "$(mktemp -d -p "$scratch")"
while :; do
    "$unspool" report "$scratch/before.folded" -o before.pb.gz -o before.html -o before.svg -o before.json.gz
    "$unspool" diff before.pb.gz "$scratch/after.folded" --normalize total -o diff.html -o diff.svg
done
