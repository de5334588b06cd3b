# Every target sets up .venv first, if need be.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
PEER := .venv-peer/.installed
PYTEST := pytest --numprocesses auto --maxprocesses 8 --dist worksteal
# Where Linux with no GPU takes torch from. Set it empty to get CUDA, as on a cluster's login node.
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
TORCH := $(shell grep '^torch==' requirements.txt)
# Installed without their dependencies, for the reasons given in pyproject.toml.
ALONE := gym-pusht==0.1.8 ogbench==1.2.2 dm_control==1.0.54

.PHONY: install cpu-torch test test-slow test-all test-oldest test-newest test-slurm lint benchmark \
	site readme fingerprints gpu-check speed parity estimates tools finetuning scale

install: $(READY)

$(READY): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "offbench needs Python 3.11 or later: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(MAKE) --no-print-directory cpu-torch
	$(BIN)/pip install --requirement requirements.txt
	$(BIN)/pip install --quiet --no-deps $(ALONE) --editable .
	touch $@

# The usual build for Linux brings about 3 GB of CUDA. One that is already at hand comes first.
cpu-torch:
	@if [ -n "$(TORCH_INDEX)" ] && [ "$$(uname)" = Linux ] && ! nvidia-smi -L >/dev/null 2>&1; then \
	  echo "No NVIDIA GPU here, so torch's CPU build will do. For CUDA: rm -r .venv; make TORCH_INDEX="; \
	  $(BIN)/pip install --no-deps --no-index "$(TORCH)" 2>/dev/null || \
	  $(BIN)/pip install --no-deps --retries 1 --timeout 10 --index-url "$(TORCH_INDEX)" "$(TORCH)" || \
	  echo "$(TORCH_INDEX) did not give it, so the usual build follows, with about 3 GB of CUDA."; \
	fi

test: $(READY)
	$(BIN)/$(PYTEST) -m "not slow"

test-slow: $(READY)
	$(BIN)/$(PYTEST) -m "slow and not exhaustive"

test-all: $(READY)
	$(BIN)/$(PYTEST)

# The two ends of the ranges in pyproject.toml, each in an environment of its own.
test-oldest test-newest: test-%:
	$(PYTHON) -m venv --clear --upgrade-deps .venv-$*
	$(PYTHON) .ci/versions.py $* >.venv-$*/versions.txt
	@$(MAKE) --no-print-directory cpu-torch BIN=.venv-$*/bin TORCH="$$(grep '^torch' .venv-$*/versions.txt)"
	.venv-$*/bin/pip install --constraint .venv-$*/versions.txt --editable '.[dev]'
	.venv-$*/bin/pip install --no-deps $(ALONE)
	.venv-$*/bin/$(PYTEST) -m "not slow"

# Needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
test-slurm: $(READY)
	tests/slurm-cluster.sh $(BIN)/pytest tests/sweep/test_slurm.py

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

benchmark: benchmark-quick

# make benchmark-core ARGS="--algorithms iql my_method.py"
benchmark-%: $(READY)
	$(BIN)/offbench benchmark $* $(ARGS)

site: $(READY)
	$(BIN)/offbench leaderboard check
	$(BIN)/offbench leaderboard build --out site

readme: $(READY)
	$(BIN)/python docs/update_readme.py

fingerprints: $(READY)
	$(BIN)/python -m offbench.verify.fingerprint

# Installs nothing, so that it works on a node with no network.
gpu-check:
	$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) benchmarks/gpu_check.py $(ARGS)

estimates tools finetuning: $(READY)
	$(BIN)/python benchmarks/$@.py $(ARGS)

scale: $(READY)
	$(BIN)/python benchmarks/scale.py $(ARGS)
	$(BIN)/python benchmarks/site_scale.py

# d3rlpy pins an older Gymnasium, so it gets an environment of its own.
$(PEER): benchmarks/peer-requirements.txt
	test -x .venv-peer/bin/pip || $(PYTHON) -m venv .venv-peer
	@$(MAKE) --no-print-directory cpu-torch BIN=.venv-peer/bin
	.venv-peer/bin/pip install --requirement $<
	touch $@

speed parity: $(READY) $(PEER)
	$(BIN)/python benchmarks/$@.py $(ARGS)
