# Each target first creates .venv with the Python version in .python-version. uv downloads it if it is not installed.
# To skip the CUDA libraries on a machine without a GPU: UV_TORCH_BACKEND=cpu make demo
UV ?= .uv/bin/uv
BIN = .venv/bin
# Minimum supported versions, as installed on GPU hosts. OLDEST_PYTHON is a version number or an interpreter path.
OLDEST_PYTHON ?= 3.12
OLDEST_TORCH = 2.11
# Versions in the default Inference Endpoints image.
ENDPOINT_PYTHON ?= 3.11
ENDPOINT_PACKAGES = torch==2.6.0 torchvision==0.21.0

# Without the bytecode cache, importing torch takes about 30 seconds in each Python process.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo docs test test-gpu test-oldest test-endpoint lint

install: .venv/installed

demo: .venv/installed
	$(BIN)/accelerate launch train.py

test: .venv/installed-dev
	$(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal

test-gpu: .venv/installed-dev
	HF_MSA_TEST_GPU=1 $(BIN)/python -m pytest -q --numprocesses 4 tests/gpu tests/media/test_gpu.py

test-oldest: .venv/installed-dev .venv-oldest/installed
	HF_MSA_OLDEST_PYTHON="$(CURDIR)/.venv-oldest/bin/python" $(BIN)/python -m pytest -q tests/test_minimum_versions.py

test-endpoint: .venv/installed-dev .venv-endpoint/installed
	HF_MSA_ENDPOINT_PYTHON="$(CURDIR)/.venv-endpoint/bin/python" $(BIN)/python -m pytest -q tests/test_endpoint.py

docs: .venv/installed-dev
	$(BIN)/python docs/generate_api_reference.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

# Run python3 outside the repository, so that pyenv ignores .python-version, whose version may not be installed yet.
.uv/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet uv

.venv/created: .python-version | $(filter .uv/%,$(UV))
	$(UV) venv --quiet --clear --seed .venv
	touch $@

.venv/installed: pyproject.toml .venv/created
	$(UV) pip install --quiet --python .venv --editable ".[media]"
	touch $@

.venv/installed-dev: .venv/installed
	$(UV) pip install --quiet --python .venv --editable ".[dev]"
	touch $@

.venv-oldest/installed: pyproject.toml | $(filter .uv/%,$(UV))
	$(UV) venv --quiet --clear --no-project --python $(OLDEST_PYTHON) .venv-oldest
	$(UV) pip install --quiet --python .venv-oldest --requirements pyproject.toml "torch==$(OLDEST_TORCH).*"
	touch $@

# Install in the same order as an endpoint: first the packages of the image, then the checkpoint's requirements.txt.
.venv-endpoint/installed: hf_msa/core/requirements.py .venv/installed-dev
	$(UV) venv --quiet --clear --no-project --python $(ENDPOINT_PYTHON) .venv-endpoint
	$(UV) pip install --quiet --python .venv-endpoint $(ENDPOINT_PACKAGES)
	$(BIN)/python -c 'import runpy; names = runpy.run_path("$<"); print(*names["BASE_REQUIREMENTS"], *names["MEDIA_REQUIREMENTS"], sep="\n")' \
		> .venv-endpoint/requirements.txt
	$(UV) pip install --quiet --python .venv-endpoint --requirements .venv-endpoint/requirements.txt
	touch $@
