#!/usr/bin/env bash
# Gathers in the directory $1 what a release carries beside the program: doc/ and completions/.
set -euo pipefail
out=$1
export CGO_ENABLED=0
rm -rf "$out/doc" "$out/completions"
mkdir -p "$out/doc" "$out/completions"

# The manual, with the files that it links to and runs.
git archive HEAD README.md CHANGELOG.md LICENSE docs examples 'client/apiv1/*.proto' testnet/scenarios 'testnet/attacks/*.yaml' |
  (umask 022 && tar -x --no-same-permissions --no-same-owner -C "$out/doc")

# The licences of all that is linked into the program.
{
  printf '== Go\n\n'
  cat "$(go env GOROOT)/LICENSE"
  for system in linux darwin windows; do
    GOOS=$system go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/peergrid
  done | sort -u | while read -r module dir; do
    printf '\n== %s\n\n' "$module"
    find "$dir" -maxdepth 1 -type f -iregex '.*/\(licen[cs]e\|copying\|notice\)[^/]*' -print0 | sort -z | xargs -0r cat
  done
  printf '\n== The console\n\n'
  cat node/web/assets/licenses.txt
} >"$out/doc/THIRD-PARTY.txt"

go build -trimpath -o "$out/peergrid" ./cmd/peergrid
for shell in bash zsh fish powershell; do
  "$out/peergrid" completion "$shell" >"$out/completions/peergrid.${shell/powershell/ps1}"
done
