GO ?= go
# How many labs of one package run at once. Two packages run together, since most of a lab is waiting.
PARALLEL ?= 4

GOLANGCI_VERSION := 2.12.2
CACHE := $(or $(DRAINHOLD_LAB_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/drainhold)
GOLANGCI_DIR := $(CACHE)/golangci-lint-$(GOLANGCI_VERSION)
GOLANGCI := $(GOLANGCI_DIR)/bin/golangci-lint

# go test, with a short report that shows every skip.
GOTEST := $(GO) run ./e2e/setup/gotest

.PHONY: build test test-all test-unit test-simulator test-lab test-consul setup lint demo bench

# Without gRPC's debug pages the linker can drop unused methods, a fifth of the binary. Without inlining
# it is a tenth smaller again. Nearly all of it is resident, on every node.
build:
	CGO_ENABLED=0 $(GO) build -tags grpcnotrace -gcflags=all=-l -trimpath -o bin/drainhold ./cmd/drainhold

# A failed unit test does not hide the lab's results.
test: setup
	@$(MAKE) --no-print-directory --keep-going --jobs=1 TAGS="$(TAGS)" test-unit test-simulator test-lab $(MORE)

test-all: TAGS := -tags slow
test-all: MORE := test-consul
test-all: test

test-unit:
	@race=-race; if [ "$$($(GO) env CGO_ENABLED)" != 1 ] && [ "$$CI" != true ]; then \
		race=; echo "SKIP the race detector: it needs a C compiler"; fi; \
	$(GOTEST) $$race -timeout 30m $$($(GO) list ./... | grep -v '/e2e\(/\|$$\)')

# Under the race detector the simulator runs only an eighth of its seeds.
test-simulator:
	@$(GOTEST) -each $(TAGS) -count 1 -timeout 1h -run 'SafetyRules$$' ./drain ./internal/life

test-lab:
	@$(GOTEST) -each $(TAGS) -count 1 -p 2 -parallel $(PARALLEL) -timeout 2h ./e2e/...

# The scenarios with Consul once more, on the newest that Debian has.
test-consul:
	@DRAINHOLD_LAB_CONSUL=1.8.7 $(GOTEST) -each $(TAGS) -count 1 -p 2 -parallel $(PARALLEL) -timeout 1h \
		-run 'Consul|Catalog|SecuredCluster|HardenedUnits|SpoilADrain|CollectedAllocationsAreRemembered|SweepGivesEachTask' ./e2e/...

setup:
	@$(GO) run $(TAGS) ./e2e/setup

lint: $(GOLANGCI)
	$(GOLANGCI) run --allow-parallel-runners ./...
	$(GO) vet -tags slow ./...

$(GOLANGCI):
	if command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet --prefix $(GOLANGCI_DIR) --override-channels --channel conda-forge golangci-lint=$(GOLANGCI_VERSION); \
	else \
		GOBIN=$(GOLANGCI_DIR)/bin $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_VERSION); \
	fi

demo:
	@$(GO) run ./e2e/demo

# BENCH names the parts to run, as in BENCH="forced idle".
bench: setup
	@$(GO) run ./e2e/bench $(BENCH)

-include packaging/packaging.mk proto/proto.mk
