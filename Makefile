PROVIDER ?= hcloud
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
LDFLAGS := -s -w -X github.com/causeway-ccm/causeway/internal/version.stamped=$(VERSION)
WITH_KUBERNETES := assets=$$(hack/tool-dir kubernetes) && KUBEBUILDER_ASSETS=$$assets

.PHONY: help build demo sandbox test lint bench test-openstack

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

test-openstack: ## Run the contract and end-to-end tests on the cloud that OS_CLOUD names
	@test -n "$$OS_CLOUD" || { echo "Set OS_CLOUD, and OS_CLIENT_CONFIG_FILE if needed, to an empty project." >&2; exit 1; }
	$(WITH_KUBERNETES) CAUSEWAY_TEST_REAL_OPENSTACK=1 go test -count 1 -p 1 -timeout 60m $(ARGS) ./pkg/providers/openstack ./e2e
