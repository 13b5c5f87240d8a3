PROVIDER ?= hcloud
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
LDFLAGS := -s -w -X github.com/causeway-ccm/causeway/internal/version.stamped=$(VERSION)
WITH_KUBERNETES := assets=$$(hack/tool-dir kubernetes) && KUBEBUILDER_ASSETS=$$assets

.PHONY: help build demo sandbox test lint bench

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-15s %s\n", $$1, $$2}' Makefile

build: ## Build the programs into bin/
	go build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/...

demo: build ## Show the controller at work, on a simulated cloud
	@go build -o bin/demo ./e2e/demo
	@$(WITH_KUBERNETES) bin/demo -provider $(PROVIDER)

sandbox: build ## Run the demo, then leave it running and print a kubeconfig
	@go build -o bin/demo ./e2e/demo
	@$(WITH_KUBERNETES) bin/demo -provider $(PROVIDER) -stay

test: ## Run the unit, contract and end-to-end tests with the race detector
	$(WITH_KUBERNETES) go test -race -count 1 -parallel 4 -timeout 30m $(ARGS) ./...

lint: ## Run go vet and golangci-lint
	go vet ./...
	dir=$$(hack/tool-dir golangci-lint) && "$$dir/golangci-lint" run

bench: build ## Measure time, API calls and memory
	@go build -o bin/bench ./e2e/bench
	@$(WITH_KUBERNETES) bin/bench -provider $(PROVIDER) $(ARGS)
