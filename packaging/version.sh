#!/bin/sh
# Prints the checkout's version in a form that dpkg and rpm both order rightly:
#   0.0.0~git57.1a2b3c4 < 1.2.0~rc1 < 1.2.0 < 1.2.0+git3.1a2b3c4 < 1.2.1
set -eu

if [ ! -e .git ] || ! commit=$(git rev-parse --short HEAD 2>/dev/null); then
	echo 0.0.0~dev
elif tag=$(git describe --tags --abbrev=0 --match 'v[0-9]*' 2>/dev/null); then
	release=$(echo "${tag#v}" | sed 's/-/~/; s/-/./g')
	since=$(git rev-list --count "$tag..HEAD")
	if [ "$since" = 0 ]; then echo "$release"; else echo "$release+git$since.$commit"; fi
else
	echo "0.0.0~git$(git rev-list --count HEAD).$commit"
fi
