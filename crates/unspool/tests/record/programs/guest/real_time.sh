#!/bin/sh
# Runs in a guest with a PREEMPT_RT kernel, and leaves one recording in out/.
export BURN_IN_TICKS=1 BURN_SECONDS=2
./unspool record -F 299 -o out/rt.folded -o out/rt.pb.gz --stats out/rt.json -- ./chain 2>out/rt.log
