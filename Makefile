PYTHON ?= python$(shell cat .python-version)
READY := .venv/.ready
WHOLE := .venv/.whole

.PHONY: install demo test lint ensemble servers

install: $(WHOLE)

# The import compiles the modules that commands use, in a quarter of the time that pip takes for all of them.
$(READY): pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	.venv/bin/python -m pip install --quiet --no-compile --constraint constraints.txt --editable .
	PYTHONDONTWRITEBYTECODE= .venv/bin/python -c 'import evidencekit.cli, evidencekit.workflows.job, evidencekit.llm.tuning, pandapower'
	touch $@

$(WHOLE): $(READY)
	.venv/bin/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.[classifiers,dev]'
	touch $@

demo: $(READY)
	.venv/bin/evidencekit demo --out runs/demo

# Rebuilds the ensemble that ships in the package.
ensemble: $(WHOLE)
	.venv/bin/evidencekit pq train --out runs/ensemble
	cp -R runs/ensemble/ensemble.json runs/ensemble/fingerprints.json runs/ensemble/members classifiers/power_quality/shipped

# llama.cpp and Ollama, for the tests that need them. In one prefix, Ollama would load the other's libraries and crash.
servers: $(READY)
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv/llama.cpp --channel conda-forge llama.cpp
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv/ollama --channel conda-forge 'ollama=*=cpu*'
	ln -sf ../llama.cpp/bin/llama-server ../llama.cpp/bin/llama-quantize ../ollama/bin/ollama .venv/bin/

test: $(WHOLE)
	.venv/bin/python -m pytest

# mypy and import-linter see classifiers/, explainers/ and qa_builders/ as subpackages only in a built copy.
lint: $(WHOLE)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	rm -rf build
	.venv/bin/python -m pip install --quiet --no-deps --target build/typed .
	cd build/typed && ../../.venv/bin/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache evidencekit
	cd build/typed && ../../.venv/bin/lint-imports ../../pyproject.toml --no-cache
