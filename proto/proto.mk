# The gRPC contracts. The Makefile includes this file, and sets GO and CACHE.

BUF_VERSION := 1.66.0
GEN_GO_VERSION := 1.36.12
GEN_GRPC_VERSION := 1.6.2

BUF_DIR := $(CACHE)/buf-$(BUF_VERSION)
GEN_GO_DIR := $(CACHE)/protoc-gen-go-$(GEN_GO_VERSION)
GEN_GRPC_DIR := $(CACHE)/protoc-gen-go-grpc-$(GEN_GRPC_VERSION)
PROTO_TOOLS := $(BUF_DIR)/bin/buf $(GEN_GO_DIR)/bin/protoc-gen-go $(GEN_GRPC_DIR)/bin/protoc-gen-go-grpc
BUF := PATH="$(GEN_GO_DIR)/bin:$(GEN_GRPC_DIR)/bin:$$PATH" $(BUF_DIR)/bin/buf

.PHONY: proto proto-check proto-baseline

proto: $(PROTO_TOOLS)
	cd proto && $(BUF) format --write && $(BUF) generate

proto-check: $(PROTO_TOOLS)
	cd proto && $(BUF) lint && $(BUF) format --diff --exit-code && $(BUF) breaking --against baseline.json
	@fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && cd proto && $(BUF) generate --output "$$fresh" && \
		diff -ru --exclude '*.proto' drainhold "$$fresh/drainhold" || \
		{ echo "the generated code is out of date: run make proto" >&2; exit 1; }

# The baseline is what later versions must stay compatible with. Renew it for a release.
proto-baseline: proto-check
	cd proto && $(BUF) build --exclude-source-info --output baseline.json

$(BUF_DIR)/bin/buf:
	if command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet --prefix $(BUF_DIR) --override-channels --channel conda-forge buf=$(BUF_VERSION); \
	else \
		GOBIN=$(@D) $(GO) install github.com/bufbuild/buf/cmd/buf@v$(BUF_VERSION); \
	fi

$(GEN_GO_DIR)/bin/protoc-gen-go:
	GOBIN=$(@D) $(GO) install google.golang.org/protobuf/cmd/protoc-gen-go@v$(GEN_GO_VERSION)

$(GEN_GRPC_DIR)/bin/protoc-gen-go-grpc:
	GOBIN=$(@D) $(GO) install google.golang.org/grpc/cmd/protoc-gen-go-grpc@v$(GEN_GRPC_VERSION)
