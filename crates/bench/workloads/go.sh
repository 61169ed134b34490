#!/bin/sh
# Usage: go.sh SCRATCH
# Builds Go's standard library from nothing, again and again.
set -e
cd "$(mktemp -d -p "$1")"
export GOCACHE="$PWD/cache" GOTMPDIR="$PWD" GOTOOLCHAIN=local CGO_ENABLED=0
while go build -a std; do :; done
