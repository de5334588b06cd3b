# Every target sets up .venv first, if need be.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: install test test-all lint benchmark speed parity scale

install: $(READY)

$(READY): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "offbench needs Python 3.11 or later: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

test: $(READY)
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 -m "not slow"

test-all: $(READY)
	$(BIN)/pytest --numprocesses auto --maxprocesses 8

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

benchmark: benchmark-quick

# make benchmark-core ARGS="--algorithms iql my_method.py"
benchmark-%: $(READY)
	$(BIN)/offbench benchmark $* $(ARGS)

scale: $(READY)
	$(BIN)/python benchmarks/scale.py $(ARGS)
