#!/usr/bin/env bash
# Usage: dist.sh HELM VERSION LDFLAGS IMAGE_ARCHS OS/ARCH...
# Packs a release into dist/: the chart, plain manifests and images, and for each platform the programs and the plugin.
# RELEASE_URL is where the files will be published, for krew to download them from.
set -euo pipefail
cd "$(dirname "$0")/.."

fail() {
	echo "dist: $*" >&2
	exit 1
}

[ $# -ge 5 ] || fail 'give at least one platform, as in make dist PLATFORMS="linux/amd64 darwin/arm64"'
helm=$1 version=$2 ldflags=$3 archs=$4
shift 4
for platform; do
	[[ $platform =~ ^(linux|darwin)/(amd64|arm64)$ ]] || fail "PLATFORMS has $platform; give linux or darwin with amd64 or arm64, such as darwin/arm64"
done

# Helm and krew take only semantic versions. Any other, such as a commit's hash, becomes a pre-release of 0.0.0.
number='(0|[1-9][0-9]*)'
part="($number|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
semver=${version#v}
[[ $semver =~ ^$number\.$number\.$number(-$part(\.$part)*)?$ ]] || semver=0.0.0-build-${version//[._]/-}

sha256() {
	if command -v sha256sum >/dev/null; then sha256sum -- "$@"; else shasum -a 256 -- "$@"; fi
}

# The last release stays until this one is whole.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
out=$work/dist
mkdir -p "$out/krew"

go run ./hack/images manifests --version "$version" >"$out/quotient-$version.yaml"
"$helm" package charts/quotient --version "$semver" --app-version "$version" --destination "$work" >/dev/null
mv "$work/quotient-$semver.tgz" "$out/quotient-$version.tgz"
go run ./hack/images build --trimpath --version "$version" --arch "$archs" --out "$out"

cat >"$out/krew/quotient.yaml" <<YAML
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: quotient
spec:
  version: v$semver
  shortDescription: See GPU budgets, and why pods wait
  description: |
    Shows how the GPUs and budgets of a cluster that runs Quotient are used,
    explains why a pod is refused or waits, and checks the install.
  platforms:
YAML

for platform; do
	os=${platform%/*} arch=${platform#*/}
	name=quotient-$version-$os-$arch
	echo "compiling the programs for $platform"
	mkdir -p "$work/$name"
	CGO_ENABLED=0 GOOS=$os GOARCH=$arch go build -trimpath -ldflags "-s -w $ldflags" -o "$work/$name/bin/" ./cmd/...
	ln -sf kubectl-quotient "$work/$name/bin/kubectl_complete-quotient"
	if [ "$platform" = "$(go env GOHOSTOS)/$(go env GOHOSTARCH)" ] && [ "$os" = linux ] && command -v "$(go env CC)" >/dev/null; then
		CGO_ENABLED=1 go build -tags grpcnotrace -trimpath -ldflags "-s -w $ldflags" -o "$work/$name/bin/" ./cmd/quotient-agent
	else
		echo "leaving quotient-agent out of $name.tar.gz: it is built only on Linux with gcc, for the same platform"
	fi
	cp -R README.md CHANGELOG.md LICENSE docs "$work/$name/"
	cp -R config "$work/$name/"
	rm "$work/$name"/config/*.go
	tar -C "$work" -czf "$out/$name.tar.gz" "$name"

	# krew refuses an archive with a link in it, so the plugin has one of its own.
	plugin=kubectl-$name.tar.gz
	tar -czf "$out/$plugin" -C "$work/$name" LICENSE -C "$work/$name/bin" kubectl-quotient
	cat >>"$out/krew/quotient.yaml" <<YAML
  - selector:
      matchLabels: {os: $os, arch: $arch}
    uri: ${RELEASE_URL:+${RELEASE_URL%/}/}$plugin
    sha256: "$(sha256 "$out/$plugin" | cut -d ' ' -f 1)"
    bin: kubectl-quotient
YAML
done

(cd "$out" && sha256 quotient-* kubectl-* krew/*) >"$work/checksums.txt"
mv "$work/checksums.txt" "$out/"
rm -rf dist
mv "$out" dist
echo 'dist/ now holds:'
find dist -type f | sort | sed 's/^/  /'
