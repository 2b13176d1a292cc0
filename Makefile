export CGO_ENABLED := 0
# Go would ask git about the checkout, which git refuses to anyone but its owner.
export GOFLAGS += -buildvcs=false
# Releases are built so, and any other flag would have their tests compile every dependency a second time.
export GOFLAGS += -trimpath
# sudo leaves out the folder in which Go is usually installed.
export PATH := $(PATH):/usr/local/go/bin
# A make older than 4.4 finds a command by its own PATH, unless it has to ask a shell.
GO := env go

PREFIX ?= /usr/local
ifndef VERSION
VERSION := $(shell sh packaging/describe.sh version)
endif
export VERSION
# Less padding between functions takes 0.4 MB off the program that every host downloads.
BUILD := $(GO) build -ldflags '-s -w -funcalign=8 -X github.com/berth-project/berth/internal/version.Version=$(VERSION)'
# The tiers that start servers never come from Go's cache, which does not see the built programs. make lint runs vet.
TEST := $(GO) test -vet=off -count=1
LINT_VERSION := 2.12.2
LINT_DIR := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/berth/golangci-lint-$(LINT_VERSION)

.PHONY: build install dist images test test-boot test-api test-unit test-long test-cri test-vm soak fuzz bench lab lint generate check-generated demo demo-down

build:
	$(BUILD) -o bin/ ./cmd/...

install dist: export SOURCE_DATE_EPOCH ?= $(shell sh packaging/describe.sh time)

# It builds outside the checkout, where sudo would leave files that the owner cannot replace. berth-installer is
# left out: its place is in the netboot image.
install:
	tmp=$$(mktemp -d) && trap 'rm -r "$$tmp"' EXIT && \
		$(BUILD) -o "$$tmp/" ./cmd/berth ./cmd/berth-controller ./cmd/berth-hollow ./cmd/kubectl-berth && \
		install -D -m 755 -t '$(DESTDIR)$(PREFIX)/bin' "$$tmp"/*
	ln -sf kubectl-berth '$(DESTDIR)$(PREFIX)/bin/kubectl_complete-berth'
	umask 022 && $(GO) run ./packaging/dist share '$(DESTDIR)$(PREFIX)/share'

# RELEASE_URL is the folder from which krew is to download the plugin's archives.
dist:
	$(GO) run ./packaging/dist release $(if $(RELEASE_URL),--url '$(RELEASE_URL)') dist

# It builds node, controller, netboot and host, or the one that ONLY names. KUBERNETES picks the kubelet's version, and
# KERNEL_ARGUMENTS go to the netboot image's kernel. With REGISTRY, each is also pushed as REGISTRY/NAME. PLAIN_HTTP=1
# lets that registry serve no TLS.
images:
	$(GO) run ./test/lab/prepare -images
	$(GO) run ./packaging/images $(if $(KUBERNETES),-kubernetes '$(KUBERNETES)') \
		$(if $(ONLY),-only '$(ONLY)') $(if $(KERNEL_ARGUMENTS),-kernel-arguments '$(KERNEL_ARGUMENTS)') \
		$(if $(REGISTRY),-registry '$(REGISTRY)') $(if $(PLAIN_HTTP),-plain-http)

lab:
	$(GO) run ./test/lab/prepare

# These journeys take many hosts or minutes each. With them, a first run on two cores would take over half an hour.
LONG := TestJoinKilledAtAnyStep|TestOperationsSurviveAKill|TestRepaveSurvives|TestBadVersions|TestOnDelete|TestSmallChanges
LONG := $(LONG)|TestAgentThatStays|TestStopWithoutContainerd|TestFirewallCommands|TestUserDataOutlasts|TestPastedCommand|TestGPUs|TestPackages/rpm

# The api tier mostly waits, so it runs beside other tests. The e2e tier keeps two cores busy by itself.
test: lab
	$(MAKE) --no-print-directory --jobs=2 --output-sync test-boot test-api test-unit
	$(TEST) -p 2 -timeout 25m -skip '$(LONG)' ./test/e2e ./test/lab/...

test-boot:
	$(TEST) -timeout 15m ./test/vm -run '^TestCloudInit$$'

test-api:
	$(TEST) -parallel 3 -timeout 15m ./test/api

test-unit:
	$(GO) test -vet=off $$(go list ./... | grep -Ev '/test/(api|bench|cri|e2e|lab|soak|vm)|/netbootimage')

test-long:
	$(GO) run ./test/lab/prepare -long
	$(TEST) -timeout 40m -run '$(LONG)' ./test/e2e

test-cri:
	$(GO) run ./test/lab/prepare -cri
	$(TEST) -v -timeout 20m ./test/cri

test-vm:
	$(GO) run ./test/lab/prepare -vm
	$(TEST) -p 1 -timeout 180m ./packaging/netbootimage ./test/vm

# SEED picks the disturbances, and SOAK says for how long they go on.
SOAK ?= 20m
soak: lab
	$(TEST) -v -timeout 0 ./test/soak -soak '$(SOAK)' $(if $(SEED),-seed '$(SEED)')

# Each fuzz target runs for FUZZTIME. FUZZ picks targets by a regular expression.
FUZZTIME ?= 10m
fuzz:
	@failed=; for found in $$(grep -rEo --include='*_test.go' '^func Fuzz\w+' . | tr -d ' ' | grep -E ':func.*$(FUZZ)'); do \
		echo "$${found#*:func}"; \
		$(GO) test "$$(dirname "$${found%:*}")" -vet=off -run '^$$' -fuzz "^$${found#*:func}\$$" -fuzztime $(FUZZTIME) || failed="$$failed $${found#*:func}"; \
	done; [ -z "$$failed" ] || { echo "Failed:$$failed" >&2; exit 1; }

# MEASURE picks measures by a regular expression, ROUNDS says how often each is taken, and MACHINES lists the fleets' sizes.
bench:
	$(GO) run ./test/lab/prepare -bench
	$(TEST) -v -timeout 0 ./test/bench -run 'TestBench/$(MEASURE)' $(if $(ROUNDS),-rounds '$(ROUNDS)') $(if $(MACHINES),-machines '$(MACHINES)')

# golangci-lint caches findings with their full paths, so a cache that two checkouts share reports files of the other one.
lint: $(LINT_DIR)/bin/golangci-lint
	$(GO) vet ./...
	env GOLANGCI_LINT_CACHE='$(CURDIR)/.cache/lint' $< run ./...

$(LINT_DIR)/bin/golangci-lint:
	micromamba create -q -y -p $(LINT_DIR) -c conda-forge golangci-lint=$(LINT_VERSION) 2>/dev/null || \
		GOBIN=$(LINT_DIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION)

generate:
	$(GO) generate ./...
	UPDATE_GOLDEN=1 $(TEST) ./test/contract -run Manual

GENERATED = cat api/*/zz_generated.* packaging/crds/*.yaml | sha256sum
check-generated:
	@before=$$($(GENERATED)) && go generate ./... && [ "$$before" = "$$($(GENERATED))" ] || \
		{ echo 'Generated files were out of date. They are current now; commit them.' >&2; exit 1; }
	$(GO) mod tidy -diff

demo: lab
	$(GO) run ./test/demo up

demo-down:
	$(GO) run ./test/demo down
