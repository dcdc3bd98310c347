PYTHON ?= python3
READY := .venv/.ready

.PHONY: install demo test lint

install: $(READY)

# The import compiles the modules that commands use, in a quarter of the time that pip takes for all of them.
$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	PYTHONDONTWRITEBYTECODE= .venv/bin/python -c 'import evidencekit.cli, evidencekit.workflows.job, evidencekit.llm.tuning, pandapower'
	touch $@

demo: $(READY)
	.venv/bin/evidencekit demo --out runs/demo

test: $(READY)
	.venv/bin/python -m pytest

# mypy and import-linter see explainers/ and qa_builders/ as subpackages only in a built copy.
lint: $(READY)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	rm -rf build
	.venv/bin/python -m pip install --quiet --no-deps --target build/typed .
	cd build/typed && ../../.venv/bin/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache evidencekit
	cd build/typed && ../../.venv/bin/lint-imports ../../pyproject.toml --no-cache
