PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check --quiet
PEERS := .venv-peers
ORACLE := .venv-oracle
LAYERS := shape graph function cuda_kernels engine
INSTALLED := build/installed
export PYTHONPATH := $(CURDIR)

# cuda12 or cuda13 if there is an NVIDIA driver, by the newest CUDA that it supports.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Za-z ]*Version: *\([0-9]*\).*/\1/p' | awk '{ print ($$1 >= 13 ? "cuda13" : $$1 == 12 ? "cuda12" : ""); exit }')
comma := ,

.PHONY: train test test-full test-oracle fuzz lint format docs bench gpu-bench gpu-check gpu-wheels clean

train: $(VENV)/.train$(CUDA)
	@$(BIN)/python examples/digits.py

test: $(VENV)/.dev$(CUDA)
	$(BIN)/python -m pytest -q -n auto --maxprocesses 8

test-full: $(VENV)/.libraries$(CUDA) $(PEERS)/.done
	$(BIN)/python -m pytest -q -n auto --maxprocesses 8 --full
	$(BIN)/python -m pytest -q -n auto --maxprocesses 8 --full --stub-driver -m gpu -rsf

# Random programs under AddressSanitizer and UBSan: make fuzz NATIVE=500 SIMULATED=0 FIRST=90000
NATIVE ?= 20000
SIMULATED ?= 2000
FIRST ?= 0
fuzz: $(VENV)/.dev$(CUDA)
	$(BIN)/python -m tests.fuzz native $(NATIVE) --first $(FIRST)
	$(BIN)/python -m tests.fuzz cuda $(SIMULATED) --first $(FIRST)
	$(BIN)/python -m tests.fuzz native $(SIMULATED) --first $(FIRST) --sizes
	$(BIN)/python -m tests.fuzz native $(SIMULATED) --first $(FIRST) --chains

# Holds headrace, real TensorFlow and the stored values against one another.
PROGRAMS ?= 500
test-oracle: $(VENV)/.dev$(CUDA) $(ORACLE)/.done
	$(BIN)/python -m tests.oracle $(ORACLE)/bin/python $(ORACLE_FLAGS)
	$(BIN)/python -m tests.oracle $(ORACLE)/bin/python --programs $(PROGRAMS)
	$(BIN)/python -m pytest -q tests/tensorflow_files --tensorflow-python $(ORACLE)/bin/python

$(ORACLE)/.done:
	$(PYTHON) -m venv $(ORACLE)
	$(ORACLE)/bin/python -m pip --disable-pip-version-check --quiet install 'tensorflow==2.22.*' 'tf-keras==2.22.*' 'ai-edge-litert==2.*' scipy
	@touch $@

# mypy and import-linter need the layers where a wheel puts them.
lint: $(VENV)/.dev$(CUDA)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf $(INSTALLED) && mkdir -p $(INSTALLED)
	cp -R headrace pyproject.toml $(INSTALLED) && cp -R $(LAYERS) $(INSTALLED)/headrace/_src
	cd $(INSTALLED) && PYTHONPATH= ../../$(BIN)/mypy --cache-dir ../mypy -p headrace
	cd $(INSTALLED) && PYTHONPATH=. ../../$(BIN)/lint-imports --no-cache

format: $(VENV)/.dev$(CUDA)
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format --quiet .

docs: $(VENV)/.dev$(CUDA)
	$(BIN)/python -m docs.reference

# ONLY picks cases, as pytest's -k does: make bench ONLY="lstm and not large" WITHOUT=torch.compile
bench: $(VENV)/.dev$(CUDA) $(PEERS)/.done
	$(BIN)/python -m pytest -q bench -k "$(ONLY)" --without "$(WITHOUT)" \
		--benchmark-columns=min,median --peers-python $(PEERS)/bin/python
	-$(PEERS)/bin/python -m bench.report build/bench.json build/bench.svg

# These run offline, on the machine's own Python and CuPy, and whatever gpu-wheels has fetched.
WHEELS := build/gpu-wheels
ON_GPU = PYTHONPATH=$(CURDIR):$(CURDIR)/$(WHEELS) $(PYTHON)

MINUTES ?= 9
RESULTS ?= build/gpu-bench
gpu-bench:
	$(ON_GPU) -m bench.gpu --minutes "$(MINUTES)" --results "$(RESULTS)" --only "$(ONLY)" --without "$(WITHOUT)"

gpu-check:
	$(ON_GPU) -m tests.gpu_check

# Run this where there is a network, and copy the folder along with the checkout.
GPU_PYTHON ?= 3.12
GPU_WHEELS ?= nvidia-cudnn-frontend==1.25.0
gpu-wheels: | $(BIN)/python
	rm -rf $(WHEELS)
	$(PIP) install --target $(WHEELS) --no-deps --no-compile --only-binary :all: \
		--python-version $(GPU_PYTHON) --platform manylinux_2_28_x86_64 $(GPU_WHEELS)

clean:
	rm -rf build dist *.egg-info $(VENV) $(PEERS) $(ORACLE)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "headrace needs Python 3.11 or later; set PYTHON")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.train$(CUDA): pyproject.toml | $(BIN)/python
	$(PIP) install --editable '.[examples$(if $(CUDA),$(comma)$(CUDA))]'
	@touch $@

$(VENV)/.dev$(CUDA): pyproject.toml | $(BIN)/python
	$(PIP) install --editable '.[dev,$(or $(CUDA),compile-check)]'
	@touch $@

# Some 1 GB, which the long tests hold our calls of cuBLASLt, cuDNN and NCCL against.
$(VENV)/.libraries$(CUDA): $(VENV)/.dev$(CUDA)
	$(PIP) install --editable '.[$(subst cuda,cudnn,$(or $(CUDA),cuda13)),$(subst cuda,nccl,$(or $(CUDA),cuda13))]'
	@touch $@

# A peer that cannot be installed is shown as missing.
$(PEERS)/.done: bench/requirements.txt
	$(PYTHON) -m venv $(PEERS)
	grep -v '^#' $< | xargs -n 1 $(PEERS)/bin/python -m pip --disable-pip-version-check --quiet install && touch $@ || true
