# Not 3.15, for which scikit-image and h5py have no wheels.
PYTHON ?= python$(shell cat .python-version)
# To use the active environment, such as conda's, in place of .venv: make demo VENV=
VENV ?= .venv
BIN = $(if $(VENV),$(VENV)/bin/)
NOTEBOOKS = $(if $(VENV),$(VENV)/.notebooks)
DEV = $(if $(VENV),$(VENV)/.dev)
ROOMS = $(if $(VENV),$(VENV)/.rooms)
BROWSER_TOOLS = $(if $(VENV),$(VENV)/.browser)
PYTEST = OMP_NUM_THREADS=1 $(BIN)pytest -n 2
# jsonschema would spend a second on an optional grammar for IRIs, which notebooks do not need.
PAPERMILL = $(BIN)python -c "import sys; sys.modules['rfc3987_syntax'] = None; from papermill.cli import papermill; papermill()"
export PATH := $(if $(VENV),$(abspath $(VENV))/bin:)$(PATH)

.PHONY: demo lab test test-fast test-hub test-install test-browser test-paper notebooks weights gpu-check

# make demo IMAGE=photo.jpg restores your own picture. The name travels in the environment, and
# neither make nor the shell expands it. The notebook that shows the picture is private.
override IMAGE := $(value IMAGE)
demo: export CLDPS_IMAGE := $(IMAGE)
demo: $(NOTEBOOKS)
	mkdir -p runs
	umask 077 && rm -f runs/00_restore.ipynb && $(PAPERMILL) notebooks/00_restore.ipynb runs/00_restore.ipynb --log-level WARNING \
		--stdout-file - -p lesson False

# An upload travels in one message, and the server allows only 10 MiB unless told otherwise.
lab: $(NOTEBOOKS) $(ROOMS)
	$(BIN)jupyter lab notebooks/00_restore.ipynb --ServerApp.root_dir=. \
		--ContentsManager.pre_save_hook=cldps_lib.workbook.saving.without_widgets \
		--ServerApp.tornado_settings='{"websocket_max_message_size": 268435456}'

test: $(DEV)
	$(BIN)ruff check .
	$(BIN)ruff format --check .
	$(BIN)mypy
	$(BIN)lint-imports --no-cache
	HF_HUB_OFFLINE=1 $(PYTEST)
	HF_HUB_OFFLINE=1 CLDPS_SCALE=smoke CLDPS_OUTPUT=$$(mktemp -d) \
		$(PYTEST) --dist loadscope --nbval-lax notebooks

test-fast: $(DEV)
	HF_HUB_OFFLINE=1 $(PYTEST) -m 'not slow and not hub and not browser and not install and not paper'

# The hub client overflows on a timeout above 2³¹ ms, so a longer one must not be inherited.
test-hub test-paper: export HF_HUB_ETAG_TIMEOUT = 1000000
test-hub: $(DEV)
	$(PYTEST) -m hub

test-install: $(DEV)
	$(BIN)pytest -m install

test-browser: $(DEV) $(BROWSER_TOOLS)
	$(BIN)pytest -m browser

test-paper: $(DEV)
	$(BIN)pytest -m paper

notebooks: $(DEV)
	$(BIN)python scripts/store_notebooks.py $(or $(ONLY),notebooks/*.ipynb)

# make weights PHOTOS=data/train VOICES=data/voices/train MINUTES=30 WIDER=1, on every GPU there is.
PHOTOS ?= data/train
MINUTES ?= 30
WIDER ?= 1
OUTPUT ?= runs/weights
weights: $(NOTEBOOKS) $(if $(VOICES),$(ROOMS))
	$(BIN)torchrun --standalone --local-addr 127.0.0.1 \
		--nproc-per-node $$($(BIN)python -c "import torch; print(torch.cuda.device_count() or 1)") \
		scripts/train_weights.py "$(PHOTOS)" "$(OUTPUT)" --minutes $(MINUTES) --wider $(WIDER) \
		$(if $(VOICES),--voices "$(VOICES)") $(OPTIONS)

TABLE ?= runs/gpu.md
gpu-check: $(DEV)
	$(BIN)pytest tests/test_gpu.py
	$(BIN)python scripts/gpu_check.py "$(TABLE)" $(OPTIONS)

ifneq ($(VENV),)
$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

$(NOTEBOOKS) $(ROOMS) $(DEV) $(BROWSER_TOOLS): $(VENV)/.%: pyproject.toml | $(VENV)/bin/pip
	$(BIN)pip install --quiet --editable ".[$*]"
	touch $@
endif
