#!/usr/bin/env bash
# Builds the packages. `make packages` runs it at the top of the checkout, and sets its variables.
set -euo pipefail
umask 022

fail() {
	echo "make packages: $1" >&2
	exit 2
}

[[ $VERSION =~ ^[0-9][0-9A-Za-z.+~]*$ ]] ||
	fail "VERSION is '$VERSION'; write it like 1.2.0 or 1.2.0~rc1, with no v and no dash"
for format in $FORMATS; do
	[[ $format =~ ^(deb|rpm|tar)$ ]] || fail "FORMATS has '$format'; choose from deb, rpm and tar"
done

SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
MAINTAINER=${MAINTAINER:-drainhold maintainers <maintainers@drainhold.invalid>}
export VERSION SOURCE_DATE_EPOCH MAINTAINER

checkout=$PWD
programs=(./cmd/drainhold ./cmd/drainhold-haproxy)
mkdir -p "$DIST"
dist=$(cd "$DIST" && pwd)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

trimpath=-trimpath deb_compression=gzip rpm_compression=gzip:9
if [ -n "$QUICK" ]; then
	trimpath=-trimpath=false deb_compression=none rpm_compression=gzip:1
fi

# compile OS ARCH
compile() {
	[ -d "$stage/$1-$2" ] || CGO_ENABLED=0 GOOS=$1 GOARCH=$2 "$GO" build -C "$checkout" -tags grpcnotrace -gcflags=all=-l "$trimpath" \
		-ldflags "-s -w -X main.version=$VERSION" -o "$stage/$1-$2/" "${programs[@]}"
}

stage_common_files() {
	cp -R packaging/{acl,ansible,monitoring,etc,systemd,copyright,lintian-overrides} LICENSE "$stage"
	mkdir "$stage/scripts"
	for script in packaging/scripts/{deb,rpm}-*.sh; do
		cat packaging/scripts/common.sh "$script" >"$stage/scripts/${script##*/}"
	done
	sed "s/@DEB_COMPRESSION@/$deb_compression/; s/@RPM_COMPRESSION@/$rpm_compression/" packaging/nfpm.yaml >"$stage/nfpm.yaml"
}

# The host's own build of drainhold describes its commands.
stage_documents() {
	local os arch drainhold day
	os=$("$GO" env GOHOSTOS) arch=$("$GO" env GOHOSTARCH)
	compile "$os" "$arch"
	drainhold=$stage/$os-$arch/drainhold day=$(date -u -d "@$SOURCE_DATE_EPOCH" +%F)
	mkdir "$stage"/{man,completion}
	"$drainhold" manual | gzip -9n >"$stage/man/drainhold.1.gz"
	awk -v date="$day" -v version="$VERSION" -f packaging/settings-manual.awk packaging/etc/drainhold.hcl |
		gzip -9n >"$stage/man/drainhold.hcl.5.gz"
	for shell in bash zsh fish; do
		"$drainhold" completion "$shell" >"$stage/completion/drainhold.$shell"
	done
	cat >"$stage/changelog.yaml" <<-END
		- semver: "$VERSION-1"
		  date: $(date -u -d "@$SOURCE_DATE_EPOCH" +%FT%TZ)
		  packager: "$MAINTAINER"
		  deb: {urgency: medium, distributions: [unstable]}
		  changes: [{note: "Package version $VERSION."}]
	END
	third_party_licenses | gzip -9n >"$stage/THIRD-PARTY-LICENSES.gz"
}

third_party_licenses() {
	{
		echo "Go $("$GO" env GOROOT)"
		CGO_ENABLED=0 GOOS=linux "$GO" list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}}@{{.Version}} {{.Dir}}{{end}}{{end}}' "${programs[@]}"
	} | LC_ALL=C sort -u | while read -r module directory; do
		for file in "$directory"/{LICEN[CS]E,COPYING,NOTICE}*; do
			if [ -f "$file" ]; then
				printf '\n==== %s: %s ====\n\n' "$module" "${file##*/}"
				cat "$file"
			fi
		done
	done
}

# tarball ARCH
tarball() {
	local name=drainhold_${VERSION}_linux_$1
	mkdir "$name"
	cp -R bin/* acl ansible monitoring completion etc man systemd LICENSE THIRD-PARTY-LICENSES.gz "$name"
	chmod -R u=rwX,go=rX "$name"
	chmod 600 "$name/etc/drainhold.env"
	tar --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" -cf - "$name" | gzip -n >"out/$name.tar.gz"
}

stage_common_files
stage_documents
cd "$stage"
mkdir out
for arch in $ARCHS; do
	compile linux "$arch"
	ln -sfn "linux-$arch" bin
	for format in $FORMATS; do
		if [ "$format" = tar ]; then
			tarball "$arch"
		else
			ARCH=$arch "$NFPM" package --packager "$format" --target out >/dev/null
		fi
	done
done

cd out
sha256sum -- drainhold* >SHA256SUMS
rm -f "$dist"/drainhold[-_]*.{deb,rpm,tar.gz}
for file in *; do
	mv "$file" "$dist"
	echo "$DIST/$file"
done
