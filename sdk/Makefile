# Checks the Python and TypeScript clients. It needs Python 3.11 and Node.js 20, or later ones.
BINARY ?= ../bin/quotaledger
OPENAPI := $(abspath ../internal/api/openapi/openapi.json)
PYTHON_TOOLS := $(abspath ../bin/python)
PY := $(PYTHON_TOOLS)/bin
NODE_TOOLS := $(CURDIR)/typescript/node_modules
GENERATED := python/src/quotaledger/models.py typescript/src/openapi.ts

export PATH := $(PY):$(NODE_TOOLS)/.bin:$(PATH)

.PHONY: check generate current lint test tools

check: current lint test

generate: tools
	cd python && python generate.py $(OPENAPI) src/quotaledger/models.py
	cd typescript && openapi-typescript $(OPENAPI) --output src/openapi.ts

current:
	@before=$$(cksum $(GENERATED)) && $(MAKE) generate && [ "$$before" = "$$(cksum $(GENERATED))" ] || \
		{ echo "the clients' types are stale: commit what 'make generate-sdks' writes" >&2; exit 1; }

lint: tools
	cd python && ruff check --config pyproject.toml . ../with_dev.py
	cd python && ruff format --config pyproject.toml --check . ../with_dev.py
	cd python && mypy . ../with_dev.py
	cd typescript && biome ci --error-on-warnings

# Each package is built, and installed with its tests in a folder outside the checkout. tsc checks types as it builds both.
test: tools
	set -e; out=$$(mktemp -d); trap 'rm -r "$$out"' EXIT; \
	python -m build --no-isolation --outdir $$out python >/dev/null; \
	python3 -m venv --without-pip $$out/python; \
	pip --python $$out/python install --quiet --no-compile --constraint python/requirements.txt $$out/*.whl pytest starlette uvicorn; \
	cp -R python/tests $$out/python; \
	cp -R typescript/test $$out/typescript; \
	(cd typescript && npm pack --silent --pack-destination $$out); \
	(cd $$out/typescript && npm install --silent --no-audit --no-fund --prefer-offline $$out/*.tgz && tsc); \
	OPENAPI=$(OPENAPI) python with_dev.py $(BINARY) \
		"cd $$out/python && bin/pytest -q --tb=short tests" \
		"cd $$out/typescript && node --test --test-reporter=spec dist/*.test.js"

tools: $(PY)/installed $(NODE_TOOLS)/.package-lock.json

$(PY)/installed: python/requirements.txt
	python3 -m venv --clear $(PYTHON_TOOLS)
	$(PY)/pip install --quiet --no-compile --no-deps --requirement $<
	touch $@

$(NODE_TOOLS)/.package-lock.json: typescript/package-lock.json
	cd typescript && npm ci --silent --no-audit --no-fund
