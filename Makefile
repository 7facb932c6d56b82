PYTHON ?= python3
VENV := .venv
BIN := $(abspath $(VENV))/bin
export VIRTUAL_ENV := $(abspath $(VENV))
export PYO3_PYTHON := $(BIN)/python
export PIP_QUIET := 1

.PHONY: demo build test lint wheel bench conformance

demo: build
	$(BIN)/python examples/softmax.py
	$(BIN)/python examples/compile_model.py

$(VENV)/ready: requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -r requirements-dev.txt
	touch $@

build: $(VENV)/ready
	$(BIN)/maturin develop --release --locked --quiet

# The workers share the cores, so OpenMP's threads must not spin.
test: build
	cargo test --workspace --exclude rutile-py --locked --quiet
	OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist loadfile

lint: $(VENV)/ready
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked --quiet -- -D warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy

wheel: $(VENV)/ready
	$(BIN)/maturin build --release --locked --out dist

bench: build
	$(BIN)/python benchmarks/run.py

# For example: make conformance ARGS="--device cuda --checkout triton=../triton"
conformance: build
	$(BIN)/python -m conformance $(ARGS)
