# The packages. The Makefile includes this file, and sets GO and CACHE.

NFPM_VERSION := 2.48.0
NFPM := $(CACHE)/nfpm-$(NFPM_VERSION)/bin/nfpm

VERSION ?= $(shell packaging/version.sh)
ARCHS ?= amd64 arm64
FORMATS ?= deb rpm tar
DIST ?= dist
# QUICK=1 is for tests: it hardly compresses, and shares their compiled code.
QUICK ?=

.PHONY: packages

packages: $(NFPM)
	@GO='$(GO)' NFPM='$(NFPM)' VERSION='$(VERSION)' ARCHS='$(ARCHS)' FORMATS='$(FORMATS)' DIST='$(DIST)' QUICK='$(QUICK)' \
		packaging/build.sh

$(NFPM):
	GOBIN=$(@D) $(GO) install github.com/goreleaser/nfpm/v2/cmd/nfpm@v$(NFPM_VERSION)
