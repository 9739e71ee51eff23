PYTHON := .venv/bin/python
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool) 2>/dev/null)))

.PHONY: env demo test lint operators

env: .venv/.ready

.venv/.created: environment.yml
	rm -rf .venv
ifneq ($(CONDA),)
	"$(CONDA)" env create --yes --quiet --prefix "$(CURDIR)/.venv" --file environment.yml
else
	@echo "Found no micromamba, mamba or conda: building a plain venv, without DOLFINx."
	python3 -m venv .venv
endif
	touch $@

.venv/.ready: .venv/.created pyproject.toml
	$(PYTHON) -m pip install --quiet --editable ".[dask,dev,export]"
	touch $@

demo: env
	$(PYTHON) examples/demo.py

# For an example's test. controlgym pins old releases of Gymnasium and NumPy, but runs with today's.
.venv/.controlgym: .venv/.ready
	$(PYTHON) -m pip install --quiet --no-deps controlgym==1.0.0
	touch $@

test: .venv/.controlgym
	$(PYTHON) -m pytest --numprocesses auto --maxprocesses 4 $(PYTEST_FLAGS)

lint: env
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy

# The operator files that the wheel carries for users without DOLFINx.
operators: env
	$(PYTHON) -m pde_envs.problems
