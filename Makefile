# The control plane is built without cgo too, so the two share most of Go's build cache.
export CGO_ENABLED := 0
# The node agent alone needs cgo, and is left out where there is no Linux or no C compiler.
CGO := $(shell [ "$$(go env GOOS)" = linux ] && command -v "$$(go env CC)" >/dev/null && echo 1)
# go-nvml calls functions that its own header deprecates, and the compiler would list them at every build.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations
CGO_PACKAGES := ./cmd/quotient-agent ./nodeagent/nvml ./test/internal/standin/...
with_cgo = $(if $(CGO),CGO_ENABLED=1 $(1),echo 'skipping the node agent and its NVML tests: they need Linux and gcc')

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
LDFLAGS := -X quotient.dev/quotient/cmd/internal/version.stamped=$(VERSION)
PLATFORMS ?= $(shell go env GOOS)/$(shell go env GOARCH)
IMAGE_ARCHS ?= amd64,arm64
TOOLS := bin/tools
GENERATED := api/v1alpha1/zz_generated.deepcopy.go config charts docs/reference/api.md docs/reference/values.md
PACKAGES = $(shell CGO_ENABLED=0 go list ./...)
# Each of these starts a control plane or needs Helm, and they run one after the other.
SUITES := $(addprefix quotient.dev/quotient/test/,integration observability dashboard chart)

# The folder of the public GPU traces. Tests that replay them are skipped without it.
ifdef TRACES
export QUOTIENT_TRACES := $(abspath $(TRACES))
endif

.PHONY: help build demo test test-node test-install test-faults test-skew gpu-suite unit lint generate verify fuzz bench bench-packing bench-agent bench-queue bench-teams images push dist clean controlplane

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build the programs into bin/
	@echo 'building bin/ (a few minutes the first time)'
	@go build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/...
	@ln -sf kubectl-quotient bin/kubectl_complete-quotient
	@$(call with_cgo,go build -tags grpcnotrace -ldflags '$(LDFLAGS)' -o bin/ ./cmd/quotient-agent)

controlplane: build
	@bin/quotient-sandbox --prepare

demo: controlplane ## Show quotas at work in a throwaway sandbox
	@hack/demo.sh

test: controlplane $(TOOLS)/helm ## Run every test, those on a real control plane too; TRACES=DIR adds the trace replays
	go test -count=1 $(filter-out $(SUITES),$(PACKAGES))
	go test -count=1 -p 1 -timeout 30m $(SUITES)
	@$(call with_cgo,go test -count=1 -p 1 $(CGO_PACKAGES) ./test/agent)
	@command -v prometheus >/dev/null && command -v promtool >/dev/null || \
		echo 'skipped the tests of alerts and Grafana queries in test/observability: install Prometheus with promtool (Debian: apt install prometheus)'
	@command -v chromium >/dev/null || echo 'skipped the browser tests in test/dashboard: install Chromium (Debian: apt install chromium)'

test-node: ## Run the tests on a real kubelet and containerd; needs root, and installs what else it needs
	@hack/test-node.sh

test-install: ## Install, upgrade and remove the images and the chart on that node, with real Helm; needs root
	@hack/test-install.sh

test-faults: controlplane ## Check the promises while faults strike: SEEDS runs (default 3) of 60 faults, from SEED, PARALLEL (default 5) at a time, with tenants SLOWDOWN (default 1) times as slow
	release=$$(hack/build-release.sh c4795de) && \
		go test -tags faults -count=1 -v -timeout 0 -parallel $(or $(PARALLEL),5) ./test/faults -seeds $(or $(SEEDS),3) -seed $(or $(SEED),1) -slowdown $(or $(SLOWDOWN),1) -release "$$release"

test-skew: build ## Run the integration suite on an older Kubernetes from conda-forge: KUBERNETES (default 1.34)
	@hack/test-skew.sh $(or $(KUBERNETES),1.34)

gpu-suite: ## Build bin/gpu.test, which checks NVML, MPS and the watchdog on a real GPU
	CGO_ENABLED=1 go test -c -tags gpu -ldflags '-s -w' -o '$(or $(GPU_SUITE),bin/gpu.test)' ./test/gpu

unit: ## Run only the tests that need no control plane
	go test $(filter-out $(SUITES),$(PACKAGES))
	@$(call with_cgo,go test $(CGO_PACKAGES))

fuzz: ## Run each fuzzer for FUZZTIME (default 20s)
	@grep -rHo --include='*_test.go' '^func Fuzz[A-Za-z]*' . | while IFS=': ' read -r file _ name; do \
		go test "$$(dirname "$$file")" -run '^$$' -fuzz "^$$name\$$" -fuzztime $(or $(FUZZTIME),20s) || exit; done

bench: controlplane ## Measure admission, scheduling, memory and overload beside their baselines; ONLY=NAME,... runs a part, and PROFILES=DIR keeps profiles
	go run ./test/bench/cluster -quotient bin/quotient -only '$(ONLY)' -profiles '$(PROFILES)'

bench-packing: ## Measure how tightly GPUs are packed; needs TRACES=DIR
	go run ./test/bench/packing

bench-agent: ## Measure the node agent's answer to a new container, and its memory
	@$(call with_cgo,go test ./test/agent -run '^$$' -bench . -benchtime 500x)

bench-queue: ## Measure how soon freed room is used, with 5,000 pods queued on 1,000 nodes
	@$(MAKE) --no-print-directory bench ONLY=queue,queues

bench-teams: ## Measure what lending idle GPUs gains over static quotas; needs TRACES=DIR
	go run ./test/bench/teams

lint: $(TOOLS)/golangci-lint ## Run the type checker and the linters
	CGO_ENABLED=$(or $(CGO),0) go vet -tags node,gpu,faults ./...
	CGO_ENABLED=$(or $(CGO),0) $(TOOLS)/golangci-lint run --build-tags node,gpu,faults
	cd tools/install && ../../$(TOOLS)/golangci-lint run

generate: $(TOOLS)/controller-gen $(TOOLS)/helm ## Write the generated code, manifests, chart values and references
	$(TOOLS)/controller-gen object crd paths=./api/... output:crd:dir=config/crd
	$(TOOLS)/controller-gen rbac:roleName=quotient-controller,fileName=controller.yaml output:rbac:dir=config/rbac \
		'paths={./quota/...,./webhook/...}'
	$(TOOLS)/controller-gen rbac:roleName=quotient-scheduler,fileName=scheduler.yaml output:rbac:dir=config/rbac paths=./scheduler/...
	$(TOOLS)/controller-gen rbac:roleName=quotient-agent,fileName=agent.yaml output:rbac:dir=config/rbac paths=./nodeagent/...
	go run ./hack/registrations config
	go run ./hack/dashboards config/monitoring
	go run ./hack/chart
	hack/workloads.sh $(TOOLS)/helm >config/default/workloads.yaml
	$(TOOLS)/crd-ref-docs --source-path api --config hack/api-reference.yaml --renderer markdown --output-path docs/reference/api.md --log-level ERROR
	@# crd-ref-docs links a named map to a heading that does not exist.
	sed -i.bak 's/(#map\[string\]/(#/' docs/reference/api.md && rm docs/reference/api.md.bak

verify: ## Fail if generated files or go.mod are out of date
	@before=$$(mktemp -d) && trap 'rm -rf "$$before"' EXIT && tar -cf - $(GENERATED) | tar -xf - -C "$$before" && \
		$(MAKE) --no-print-directory generate && \
		for path in $(GENERATED); do diff -ru "$$before/$$path" "$$path" || { echo "$$path was out of date; commit it as it is now"; exit 1; }; done
	go mod tidy -diff
	go -C tools/install mod tidy -diff
	@# tools/crds has no code, so tidy would drop all that it requires. The download checks the sums themselves.
	@cd tools/crds && [ "$$(awk '/^\t/ { print $$1, $$2; print $$1, $$2 "/go.mod" }' go.mod)" = "$$(cut -d ' ' -f 1,2 go.sum)" ] || \
		{ echo 'tools/crds/go.sum does not list just what go.mod requires; see the comment in tools/crds/go.mod'; exit 1; }
	go -C tools/crds mod download

images: ## Build the image archives into dist/, for IMAGE_ARCHS (default: amd64,arm64)
	@go run ./hack/images build --trimpath --version '$(VERSION)' --arch '$(IMAGE_ARCHS)' --out dist

push: ## Build the images, push them to REGISTRY=HOST[/PATH], and print the command that installs them
	$(if $(REGISTRY),,$(error say where to push, as in make push REGISTRY=registry.example.com/team))
	@$(MAKE) --no-print-directory images
	@go run ./hack/images push --from dist --registry '$(REGISTRY)'

dist: $(TOOLS)/helm ## Pack the images, chart and manifests into dist/, with the programs for PLATFORMS (default: this one)
	@hack/dist.sh $(TOOLS)/helm '$(VERSION)' '$(LDFLAGS)' '$(IMAGE_ARCHS)' $(PLATFORMS)

clean: ## Remove bin/ and dist/
	rm -rf bin dist

$(TOOLS)/golangci-lint: tools/lint/go.mod
	@echo 'building golangci-lint (a few minutes, once)'
	@go -C tools/lint build -o '$(CURDIR)/$(TOOLS)/' tool && touch $@

$(TOOLS)/controller-gen: tools/generate/go.mod
	@echo 'building the generators (a minute or two, once)'
	@go -C tools/generate build -o '$(CURDIR)/$(TOOLS)/' tool && touch $@

$(TOOLS)/helm: tools/install/go.mod
	@echo 'building Helm (a few minutes, once)'
	@go -C tools/install build -o '$(CURDIR)/$@' helm.sh/helm/v4/cmd/helm && touch $@
