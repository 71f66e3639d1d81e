PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test lint bench install-check clean

demo: .venv/.run
	$(BIN)/headrace start examples/ensemble/run.sh

test: .venv/.test
	$(BIN)/pytest --numprocesses=auto --maxprocesses=8 $(ARGS)

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: .venv/.run
	$(BIN)/python -m benchmarks $(ARGS)

install-check:
	PYTHON=$(PYTHON) .ci/install-check

clean:
	rm -rf .venv build dist

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
