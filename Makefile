BIN := .venv/bin
# Several control planes share the cores, so Go gets one thread each and collects less often.
# The hash seed makes a seeded run of the simulation repeat exactly.
PYTEST := GOMAXPROCS=1 GOGC=300 PYTHONHASHSEED=0 $(BIN)/pytest -n 4 --dist loadfile --no-loadscope-reorder

.PHONY: setup demo lint docs test test-fast test-vm test-current test-chaos test-interop e2e-kind bench generate release

setup:
	scripts/setup.sh

$(BIN)/bke-operator:
	scripts/setup.sh

demo: $(BIN)/bke-operator
	scripts/demo.sh

docs: $(BIN)/bke-operator
	$(BIN)/mkdocs build --strict

lint: $(BIN)/bke-operator docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	find .ci/run scripts bke_operator benchmarks tests \( -name '*.sh' -o -name run \) -type f \
		-exec $(BIN)/shellcheck {} +
	$(BIN)/python -m bke_operator.manifests --check
	$(BIN)/python -m bke_operator.cli.reference --check

test: $(BIN)/bke-operator
	$(PYTEST) -m 'not chaos and not vm and not current' --ignore tests/kind

test-fast: $(BIN)/bke-operator
	PYTHONHASHSEED=0 $(BIN)/pytest -q -n 2 --dist worksteal -m 'not chaos' tests/unit

# One at a time: an emulated host takes two cores.
test-vm: $(BIN)/bke-operator
	scripts/setup.sh --vm
	$(BIN)/pytest -m 'vm and not current'

test-current: $(BIN)/bke-operator
	scripts/setup.sh --vm
	$(BIN)/pytest -m current
	$(PYTEST) -m 'not hosts and not chaos and not current' --kubernetes-version=1.37 \
		tests/integration tests/e2e

test-chaos: $(BIN)/bke-operator
	PYTHONHASHSEED=0 $(BIN)/pytest -n 2 --dist worksteal -m chaos

test-interop: $(BIN)/bke-operator
	scripts/test-interop.sh

e2e-kind: $(BIN)/bke-operator
	scripts/setup.sh --kind
	$(BIN)/pytest --verbose --capture=no tests/kind

bench: $(BIN)/bke-operator
	$(BIN)/python -m benchmarks $(BENCH)

generate: $(BIN)/bke-operator
	$(BIN)/python -m bke_operator.manifests
	$(BIN)/python -m bke_operator.cli.reference

# IMAGE is the image that the chart and the manifests name. Default: bke-operator:VERSION.
release: $(BIN)/bke-operator
	$(BIN)/python -m scripts.release $(IMAGE)
