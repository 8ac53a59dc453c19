PYTHON := .conda/bin/python
READY := .conda/.adefs-ready
export PATH := $(CURDIR)/.conda/bin:$(PATH)

.PHONY: demo test lint bench gpu-check env

demo: $(READY)  ## build, train and fine-tune on generated scenes, or on DATA=folder
	$(PYTHON) -m adefs_d2 demo $(if $(DATA),--data "$(DATA)")

test: $(READY)
	$(PYTHON) -m pytest -n auto --maxprocesses 4 --dist loadfile

lint: $(READY)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy

bench: $(READY)  ## every step against its baseline, or those in ONLY="build loader"
	$(PYTHON) -m benchmarks.speed $(ONLY)

gpu-check: $(READY)  ## the CUDA tests, the demo and a timed step on your GPU; writes one report
	$(PYTHON) -m benchmarks.gpu_check

env: $(READY)

$(READY): environment.yml pyproject.toml setup.py
	sh tools/create_env.sh "$(CURDIR)/.conda"
	$(PYTHON) -m pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@
