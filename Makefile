PYTHON ?= python3
PYTHONS ?= python3.11 python3.13
VENV ?= .venv
BIN := $(VENV)/bin
# Stubs refuse a protobuf older than their generator, so they come from the oldest that we support.
STUB_TOOLS := grpcio-tools==1.64.1

.PHONY: demo test test-ray installs lint bench stubs

demo: $(VENV)/.installed
	$(BIN)/symtrail discover symtrail/Grid-v0
	$(BIN)/symtrail discover CartPole-v1
	$(BIN)/symtrail compare CartPole-v1 --seeds 10 --steps 2000 --jobs 2

test: $(VENV)/.installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

# Needs Linux, for a network namespace that holds only loopback.
test-ray: $(VENV)/.installed
	$(BIN)/python -m tests.cluster.loopback $(BIN)/pytest tests/cluster

installs: $(VENV)/.installed
	TEST_INSTALL_PYTHONS="$(PYTHONS)" $(BIN)/pytest tests/test_install.py

bench: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable ".[bench]"
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks

lint: $(VENV)/.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

stubs: .venv-stubs/.installed
	.venv-stubs/bin/python -m grpc_tools.protoc -I protos protos/symtrail/v1/symtrail.proto \
		--python_out=client --pyi_out=client --grpc_python_out=client

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

.venv-stubs/.installed:
	$(PYTHON) -m venv .venv-stubs
	.venv-stubs/bin/pip install --quiet $(STUB_TOOLS)
	touch $@
