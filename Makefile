PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: install demo test test-all lint docs

# pip compiles no bytecode for an editable install, and where Python may not write it, every command would.
install: .venv/installed examples/data/made
	$(BIN)/python -m compileall -q compiler

demo: install
	$(BIN)/npumake build

test: install
	$(BIN)/pytest -n auto --dist worksteal -m "not slow"

test-all: .venv/installed-all install
	$(BIN)/pytest -n auto $(PYTEST_ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Rewrites the tables in docs/ that are made from the code.
docs: .venv/installed
	$(BIN)/python docs/generate.py

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) --editable '.[examples,dev]'
	touch $@

.venv/installed-all: .venv/installed
	$(INSTALL) --editable '.[all]'
	touch $@

examples/data/made: examples/make_data.py | .venv/installed
	$(BIN)/python examples/make_data.py
	touch $@
