#!/usr/bin/env bash
# Usage: build-release.sh COMMIT
# Prints a folder with that commit's program quotient and its config, and builds those into the cache the first time.
# It prints nothing if this checkout lacks the commit.
set -euo pipefail
cd "$(dirname "$0")/.."

commit=${1:?name the commit of a release}
if ! full=$(git rev-parse --quiet --verify "$commit^{commit}" 2>/dev/null); then
	echo "skipping the upgrade from $commit, which this checkout lacks; a full clone or \`git fetch --unshallow\` has it" >&2
	exit 0
fi
folder=${XDG_CACHE_HOME:-$HOME/.cache}/quotient/releases/$full

if [ ! -x "$folder/quotient" ]; then
	echo "building the release $commit into $folder; this happens once" >&2
	mkdir -p "$folder"
	work=$(mktemp -d "$folder/build.XXXXXX")
	trap 'rm -rf "$work"' EXIT
	git archive "$full" | tar -xf - -C "$work"
	CGO_ENABLED=0 go -C "$work" build -buildvcs=false -o bin/quotient ./cmd/quotient >&2
	# The program comes last, so that an interrupted build is done again.
	cp -R "$work/config" "$folder/"
	mv "$work/bin/quotient" "$folder/"
fi
echo "$folder"
