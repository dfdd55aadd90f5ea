PYTHON ?= python3
BIN := .venv/bin
# A third worker keeps two cores busy while another waits for a server.
PYTEST := $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

# The test programs install while pip does, and the tests run while mypy does.
MAKEFLAGS += --jobs 2
# The tests start many processes, and without this each would compile the project anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run ui serve test suite check lint programs docs

run: .venv/installed
	$(BIN)/poi run

ui: .venv/installed
	$(BIN)/poi ui

serve: .venv-serve/installed
	.venv-serve/bin/poi serve

test: lint suite

suite: .venv/installed-dev programs
	$(PYTEST)

check: lint
	$(BIN)/pytest --numprocesses 2 -m "not slow"

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/mypy

docs: .venv/installed
	$(BIN)/python docs/generate.py

programs:
	tests/install-programs.sh

$(BIN)/pip:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade pip

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev]'
	touch $@ .venv/installed

.venv-serve/installed: pyproject.toml constraints.txt deploy/install_serve.py $(shell find poi_dagster -name '*.py')
	rm -rf .venv-serve
	$(PYTHON) deploy/install_serve.py .venv-serve
	touch $@
