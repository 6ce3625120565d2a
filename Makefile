# Developer tools are built into bin/tools, at the versions in tools/go.mod.
TOOLS := $(CURDIR)/bin/tools
GENERATORS := $(addprefix $(TOOLS)/,buf protoc-gen-go protoc-gen-go-grpc protoc-gen-go-vtproto protoc-gen-grpc-gateway protoc-gen-openapi)
# What buf needs to read schemas/: itself, and the files that define the option google.api.http.
BUF := $(TOOLS)/buf bin/protos
# Extra flags for `go test`, such as -race or -run NAME.
TESTFLAGS ?=

# Without cgo, Go needs no C compiler, and links far faster. Only the race detector needs it.
export CGO_ENABLED = $(if $(findstring -race,$(TESTFLAGS) $(GOFLAGS)),1,0)

# The packages whose tests have a part that is real only, or reach Redis or Kafka themselves.
REAL_PACKAGES = $(sort $(dir $(shell grep -rlE --exclude-dir bin --exclude-dir sdk --include '*_test.go' '^//go:build real|storetest\.(Redis|Kafka|PrivateKafka)' .)))
# The packages whose tests are mostly of rules and wording, which `make test` runs on the embedded stores.
RULE_PACKAGES = ./billing/ ./billing/export/ ./billing/sink/ ./enforcer/door/ ./reconcile/importer/ ./test/billingsim/ ./test/e2e/
# The tests of billing and importing in which Kafka or concurrency plays a part.
BILLER_TESTS = Biller|Kafka|EveryWay|Rac(e|ing)|RecorderLags|PageOfEvents|RunCloses|BackDatedPlan|OnClickHouse|Courier|SentAgain|CutShort
# Those, the end-to-end tests in which a store fails or processes race, and every test that is real only.
STORE_TESTS = $(BILLER_TESTS)|EachDurability|Redis|ForeignRecords|ThreeEnforcers|KilledEnforcer|EachReleaseStored|CloseIsDelivered|$(REAL_ONLY)
REAL_ONLY = $(shell grep -rl --exclude-dir bin --exclude-dir sdk --include '*_test.go' '^//go:build real' . | xargs sed -n 's/^func \(Test[A-Za-z0-9]*\).*/\1/p' | paste -sd '|' -)

VERSION ?= $(shell git describe --tags --always --dirty)
PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64

.PHONY: build install dist run test test-real test-redis test-old-clickhouse test-race test-sdks compat baseline sim sim-billing sim-guards faults bench bench-llm regions lint generate generate-sdks tools

build:
	go build -o bin/quotaledger ./cmd/quotaledger

install:
	go install -ldflags '-X main.version=$(VERSION)' ./cmd/quotaledger

dist:
	rm -rf dist
	set -e; for platform in $(PLATFORMS); do \
		name=quotaledger-$(VERSION)-$$platform; \
		CGO_ENABLED=0 GOOS=$${platform%-*} GOARCH=$${platform#*-} \
			go build -trimpath -ldflags '-s -w -X main.version=$(VERSION)' -o dist/$$name/quotaledger ./cmd/quotaledger; \
		git archive HEAD README.md docs deploy ':!*.go' | tar -x -C dist/$$name; \
		tar -czf dist/$$name.tar.gz -C dist $$name; \
		rm -r dist/$$name; \
	done
	cd dist && shasum -a 256 *.tar.gz >SHA256SUMS

run: build
	@bin/quotaledger demo

test:
	go test -timeout 30m $(TESTFLAGS) ./...

# Needs what .ci/install installs. The tag adds the tests that have no embedded form.
test-real:
	QUOTALEDGER_TEST_STORES=real go test -tags real -timeout 30m $(TESTFLAGS) $(filter-out $(RULE_PACKAGES) ./test/compat/,$(REAL_PACKAGES))
	@QUOTALEDGER_TEST_STORES=real go test -tags real -timeout 30m -run '$(STORE_TESTS)' $(TESTFLAGS) $(RULE_PACKAGES)

# Needs `.ci/install redis`. Runs what talks to Redis on its oldest supported version, on Redis 8 and on Valkey.
REDIS_BUILDS = $(addprefix test-on-,redis-6 redis-8 valkey)
.PHONY: $(REDIS_BUILDS)
test-redis: $(REDIS_BUILDS)
$(REDIS_BUILDS): export QUOTALEDGER_TEST_STORES = real
$(REDIS_BUILDS): test-on-%:
	QUOTALEDGER_TEST_REDIS=$* go test -tags real $(TESTFLAGS) ./ledger/counter
	QUOTALEDGER_TEST_REDIS=$* go test -tags real -run Redis $(TESTFLAGS) ./internal/status

# Needs `.ci/install clickhouse`. Runs the views, the reports and the console on the oldest supported ClickHouse.
OLD_CLICKHOUSE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/quotaledger/services/clickhouse/chdb
test-old-clickhouse:
	python3 test/oldclickhouse/serve.py $(OLD_CLICKHOUSE) go test -count 1 $(TESTFLAGS) ./ledger/clickhouse ./internal/reports ./test/e2e \
		-run 'HistoryCountsEach|ListsArePaged|RedeliveryChanges|SQLSplits|Statement|Outage.*Repaired|NameTheirGaps|FoldingChanges|Repaid|TotalsAre|RunningSums|RoutineTallies|BeforeTheUpgrade|NoReaderPasses|TheConsoleShows'

# The packages in which many goroutines share state. TESTFLAGS=-race does the same for all, far more slowly.
test-race: export CGO_ENABLED = 1
test-race:
	go test -race $(TESTFLAGS) ./enforcer ./enforcer/internal/... ./enforcer/door \
		./ledger/journal ./ledger/counter ./ledger/recorder ./billing/sink
	go test -race -run '$(BILLER_TESTS)' $(TESTFLAGS) ./billing

# Needs Python 3.11 and Node.js 20, or later ones. Checks the clients in sdk/, and runs docs/backend-guide.md.
test-sdks: build
	$(MAKE) -C sdk check

# Fails if something released is broken. `make test` does too, but for protobuf, which needs buf.
compat: $(BUF)
	go test -tags buf -count 1 -timeout 30m $(TESTFLAGS) ./test/compat

# RELEASE=NAME records what a release promises. TREE=FOLDER reads it from another checkout.
baseline: $(BUF)
	go test -tags buf -count 1 -timeout 30m ./test/compat -run TestRecordABaseline \
		-release '$(or $(RELEASE),$(error name the release, as in RELEASE=2))' -tree '$(abspath $(or $(TREE),.))'

# SEEDS=N seeds from FIRST=N; or SEED=N replays one, and prints every event.
sim:
	go test ./test/sim -run 'TestSeeds$$' -count 1 -v -timeout 0 -seeds $(or $(SEEDS),2000) -first $(or $(FIRST),1) -seed $(or $(SEED),0)

# The same for bills.
sim-billing:
	go test ./test/billingsim -run 'TestSeeds$$' -count 1 -v -timeout 0 -seeds $(or $(SEEDS),2000) -first $(or $(FIRST),1) -seed $(or $(SEED),0)

# Needs what .ci/install installs. BENCHFLAGS=-help lists the flags.
bench: build
	go run ./test/bench $(BENCHFLAGS)

# Needs what .ci/install installs, and `ulimit -n` of 12,000. Measures the ext_proc door behind Envoy.
bench-llm: build
	go run ./test/bench -parts streams,held $(BENCHFLAGS)

# Takes each guard out of the product in turn, and demands that a seed catches it.
sim-guards:
	go test ./test/sim ./test/billingsim -run TestGuards -count 1 -v -timeout 0 -unguard

# Needs what .ci/install installs. FAULTFLAGS=-help lists the flags.
faults: build
	go run ./test/faults $(FAULTFLAGS)

# Needs what .ci/install installs. It takes about five minutes, and its last line is JSON.
regions: build
	@go run ./test/regions

# The cache is this checkout's own. A shared one replays findings under another checkout's paths,
# and if those files are gone, the linter cannot see that they are generated or exempt.
lint: $(TOOLS)/golangci-lint $(BUF)
	GOLANGCI_LINT_CACHE=$(CURDIR)/bin/lint-cache $(TOOLS)/golangci-lint run
	$(TOOLS)/buf lint

generate: $(GENERATORS) $(BUF)
	set -e; for template in buf.gen*.yaml; do PATH="$(TOOLS):$$PATH" $(TOOLS)/buf generate --template $$template; done
	go run ./internal/api/openapi/finish <bin/openapi.yaml >bin/openapi.json
	mv bin/openapi.json internal/api/openapi

# The clients' types follow the OpenAPI file, which `generate` writes.
generate-sdks:
	$(MAKE) -C sdk generate

tools: $(TOOLS)/golangci-lint $(GENERATORS)

$(TOOLS)/%: tools/go.mod
	cd tools && go build -ldflags='-s -w' -o $@ $$(go list tool | grep '/$*$$')

# This generator must be of the same version as the library that its code calls.
$(TOOLS)/protoc-gen-grpc-gateway: go.mod
	go build -ldflags='-s -w' -o $@ github.com/grpc-ecosystem/grpc-gateway/v2/protoc-gen-grpc-gateway

bin/protos:
	cd tools && go mod download github.com/google/gnostic
	mkdir -p $@.new/google/api
	from=$$(cd tools && go list -m -f '{{.Dir}}' github.com/google/gnostic)/cmd/protoc-gen-openapi/examples/google/api; \
		install -m 644 $$from/annotations.proto $$from/http.proto $@.new/google/api
	mv $@.new $@
