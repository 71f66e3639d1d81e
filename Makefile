PYTHON ?= python3
FUZZ_SECONDS ?= 30
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses=auto --maxprocesses=8 --dist=worksteal
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo docs quick test clients mpi lint soak fuzz bench install-check clean compiled

demo: .venv/.run compiled
	$(BIN)/headrace start examples/pipeline/run.sh

quick: .venv/.test compiled
	$(PYTEST) -m 'not slow' $(or $(ARGS),tests/unit)

test: .venv/.test compiled
	$(PYTEST) $(ARGS)

# Without these, the tests of Flux's and Slurm's clients are skipped.
clients: .venv/clients/.installed

# Without these, the tests of conda-forge's Open MPI are skipped. It needs micromamba.
mpi: .venv/openmpi-4.1 .venv/openmpi-5.0

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

SCALED_TESTS = $(shell grep -rlE --include='test_*.py' 'support\.(soak|damage)' tests)

# ARGS picks seeds of the simulation, and then the rest is left out.
soak: .venv/.test compiled
	PYTHONPATH=tests $(BIN)/python -m simulation $(ARGS)
	$(if $(ARGS),,SOAK_KILLS=200 SOAK_JOBS=50000 $(BIN)/pytest -s tests/integration/server/test_random_kills.py)
	$(if $(ARGS),,HEADRACE_SOAK=1 $(PYTEST) $(SCALED_TESTS))

fuzz: .venv/.fuzz
	$(BIN)/python -m fuzz --seconds=$(FUZZ_SECONDS) $(ARGS)

bench: .venv/.web compiled
	$(BIN)/python -m benchmarks $(ARGS)

docs: .venv/.run
	$(BIN)/python tools/reference.py > docs/reference.md.new
	mv docs/reference.md.new docs/reference.md

install-check:
	PYTHON=$(PYTHON) .ci/install-check

clean:
	rm -rf .venv build dist

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/clients/.installed: $(addprefix tests/system/compat/,requirements.txt constraints.txt without-dependencies.txt) | $(BIN)/python
	$(PYTHON) -m venv --clear .venv/clients
	.venv/clients/bin/pip install --quiet --no-compile --requirement $< --constraint $(word 2,$^)
	.venv/clients/bin/pip install --quiet --no-compile --no-deps --requirement $(word 3,$^)
	touch $@

.venv/openmpi-%: | $(BIN)/python
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge openmpi=$* mpi4py

# Where PYTHONDONTWRITEBYTECODE is set, every command would compile its modules anew.
compiled: | $(BIN)/python
	@$(BIN)/python -m compileall -q src

.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
