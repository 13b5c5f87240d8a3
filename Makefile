PROVIDER ?= hcloud
# A tag such as v1.2.3 if there is one, and else the commit. Both forms suit an image tag and a chart.
ifndef VERSION
VERSION := $(shell git describe --tags --match 'v[0-9]*' --dirty 2>/dev/null || echo v0.0.0-g$$(git describe --always --exclude '*' --dirty 2>/dev/null || echo unknown))
endif
PLATFORMS ?= linux-amd64 linux-arm64
# Set IMAGE to a repository to push the image there.
IMAGE ?=

BUILD := CGO_ENABLED=0 go build -trimpath -ldflags '-s -w -X github.com/causeway-ccm/causeway/internal/version.stamped=$(VERSION)'
KUBERNETES := assets=$$(hack/tool-dir kubernetes) && export KUBEBUILDER_ASSETS=$$assets
HELM := helm=$$(hack/tool-dir helm) && export PATH=$$helm:$$PATH

.PHONY: help build demo sandbox test test-openstack lint bench image dist test-dist FORCE

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-15s %s\n", $$1, $$2}' Makefile

build: ## Build ccm and ccmctl into bin/
	$(BUILD) -o bin/ ./cmd/...

bin/demo bin/bench: FORCE
	$(BUILD) -o $@ ./e2e/$(@F)

demo: build bin/demo ## Show the controller at work on a simulated cloud (PROVIDER=hcloud or openstack)
	@$(KUBERNETES) && bin/demo -provider $(PROVIDER)

sandbox: build bin/demo ## Run the demo, then leave it running and print a kubeconfig
	@$(KUBERNETES) && exec bin/demo -provider $(PROVIDER) -stay

test: ## Run the unit, contract and end-to-end tests with the race detector
	$(KUBERNETES) && $(HELM) && go test -race -count 1 -parallel 5 -timeout 30m $(ARGS) ./...

test-openstack: ## Run the contract and end-to-end tests on the cloud that OS_CLOUD names
	@test -n "$$OS_CLOUD" || { echo "Set OS_CLOUD, and OS_CLIENT_CONFIG_FILE if needed, to an empty project." >&2; exit 1; }
	$(KUBERNETES) && CAUSEWAY_TEST_REAL_OPENSTACK=1 go test -count 1 -p 1 -timeout 45m $(ARGS) ./pkg/providers/openstack ./e2e

lint: ## Run go vet and golangci-lint
	go vet ./...
	linter=$$(hack/tool-dir golangci-lint) && "$$linter/golangci-lint" run

bench: build bin/bench ## Measure time, API calls and memory
	@$(KUBERNETES) && bin/bench -provider $(PROVIDER) $(ARGS)

bin/%/ccm: FORCE
	GOOS=$(word 1,$(subst -, ,$*)) GOARCH=$(word 2,$(subst -, ,$*)) $(BUILD) -o bin/$*/ ./cmd/...

image: bin/linux-amd64/ccm bin/linux-arm64/ccm ## Build the image into bin/causeway-image.tar, or push it to IMAGE
	CGO_ENABLED=0 go run -trimpath ./hack/image -version '$(VERSION)' -push '$(IMAGE)' -tarball bin/causeway-image.tar amd64=$(word 1,$^) arm64=$(word 2,$^)

dist: $(PLATFORMS:%=bin/%/ccm) ## Pack both programs, the chart and their checksums into dist/
	rm -rf dist && mkdir dist
	for platform in $(PLATFORMS); do tar -czf dist/causeway-$(VERSION)-$$platform.tar.gz LICENSE README.md -C bin/$$platform ccm ccmctl || exit; done
	$(HELM) && helm package deploy/helm/causeway --version '$(VERSION:v%=%)' --app-version '$(VERSION)' --destination dist
	cd dist && sha256sum *gz > SHA256SUMS

test-dist: dist image ## Try the packages outside the checkout
	$(HELM) && hack/check-dist '$(VERSION)'
