#!/bin/sh
# Compresses the file $1, checks that it comes back whole, and prints its size before and after.
set -eu
packed=$(basename "$1").gz
gzip -9 -n <"$1" >"$packed"
before=$(cksum <"$1")
after=$(gzip -d <"$packed" | cksum)
if [ "$before" != "$after" ]; then
	echo "$1 did not survive compression" >&2
	exit 1
fi
printf '%s: %d -> %d bytes\n' "$1" $(($(wc -c <"$1"))) $(($(wc -c <"$packed")))
