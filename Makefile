PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: setup demo test-fast test test-all test-with-ray test-without-ray lint bench

setup: .venv/installed
	$(BIN)/tabfraud setup

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info[:2] != (3, 14))' || { echo "Python 3.14 is needed: make PYTHON=/path/to/python3.14"; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/tabfraud demo

test-fast: .venv/installed
	$(BIN)/pytest -m "not slow and not engine"

test: setup
	$(BIN)/pytest -m "not slow"

test-all: setup
	$(BIN)/tabfraud setup --s3
	$(MAKE) --jobs=2 --keep-going --output-sync test-with-ray test-without-ray

WITH_RAY := tests/end_to_end tests/infra tests/ray_jobs

test-with-ray:
	$(BIN)/pytest --durations=15 $(WITH_RAY)

# Ray's workers run at this low priority, and would starve beside anything higher.
test-without-ray:
	OMP_WAIT_POLICY=PASSIVE nice -n 15 $(BIN)/pytest --durations=15 $(addprefix --ignore=,$(WITH_RAY))

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: demo
	$(BIN)/python -m benchmarks.training_step
	$(BIN)/python -m benchmarks.triplet_loss
	$(BIN)/python -m benchmarks.quantiles
	$(BIN)/python -m benchmarks.search
	$(BIN)/python -m benchmarks.ray_throughput
	$(BIN)/python -m benchmarks.scoring
	$(BIN)/python -m benchmarks.history
	$(BIN)/python -m benchmarks.serving
	$(BIN)/python -m benchmarks.commands
	$(BIN)/python -m benchmarks.against_release
	$(BIN)/python -m benchmarks.against_autogluon
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.long_log
