export CGO_ENABLED := 0

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
LDFLAGS := -s -w -X github.com/berth-project/berth/internal/version.Version=$(VERSION)

.PHONY: build generate

build:
	go build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/...

generate:
	go generate ./...
