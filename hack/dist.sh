#!/usr/bin/env bash
# Usage: dist.sh VERSION LDFLAGS OS/ARCH...
# Packs the programs, manifests and docs into one archive for each platform.
set -euo pipefail
cd "$(dirname "$0")/.."
version=$1 ldflags=$2
shift 2

rm -rf dist
for platform; do
	name=quotient-$version-${platform/\//-}
	echo "building dist/$name.tar.gz"
	mkdir -p "dist/$name/config"
	GOOS=${platform%/*} GOARCH=${platform#*/} go build -trimpath -ldflags "-s -w $ldflags" -o "dist/$name/bin/" ./cmd/...
	cp -R README.md LICENSE docs "dist/$name/"
	cp -R config/{crd,rbac,admission,scheduler,samples} "dist/$name/config/"
	tar -C dist -czf "dist/$name.tar.gz" "$name"
	rm -r "dist/${name:?}"
done
cd dist
if command -v sha256sum >/dev/null; then sha256sum -- *.tar.gz; else shasum -a 256 -- *.tar.gz; fi >checksums.txt
