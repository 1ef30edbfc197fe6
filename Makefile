# Each target first creates .venv and installs what it needs. PYTHON chooses the interpreter.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint vignettes reference readme install-check

demo: .venv/.base
	@$(BIN)/python scripts/demo.py

test: .venv/.test
	$(BIN)/python -m pytest -q -n auto

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# PAGES is the output directory of the rendered vignettes.
PAGES ?= vignettes
vignettes: .venv/.dev
	$(BIN)/python scripts/render_vignettes.py --output "$(PAGES)"

reference: .venv/.base
	$(BIN)/python scripts/write_reference.py

readme: .venv/.base
	$(BIN)/python scripts/write_readme.py

install-check: .venv/.dev
	$(BIN)/python scripts/check_install.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e .
	@touch $@

.venv/.%: pyproject.toml setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e ".[$*]"
	@touch $@
