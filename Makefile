PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Stubs refuse a protobuf older than their generator, so they come from the oldest that we support.
STUB_TOOLS := grpcio-tools==1.64.1

.PHONY: demo test lint stubs bench

demo: $(VENV)/.installed
	$(BIN)/symtrail discover symtrail/Grid-v0 --steps 50000

test: $(VENV)/.installed
	$(BIN)/pytest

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
