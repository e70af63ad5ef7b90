PYTHON ?= python3
BIN := .venv/bin
LOWEST ?= .venv-lowest

.PHONY: install demo test test-slow test-lowest lint check-wheel

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/fedfraud demo

test test-slow: install
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder -m '$(if $(filter test,$@),not )slow'

# Every dependency at exactly the lower bound that pyproject.toml declares. TESTS=... picks some tests.
test-lowest: $(LOWEST)/installed
	NUMBA_CACHE_DIR=$(abspath $(LOWEST))/numba $(LOWEST)/bin/pytest $(TESTS)

$(LOWEST)/installed: pyproject.toml
	$(PYTHON) -m venv $(LOWEST)
	sed -nE 's/^ *"([A-Za-z0-9_.-]+)[^">]*>=([0-9.]+).*/\1==\2/p' pyproject.toml > $(LOWEST)/bounds.txt
	$(LOWEST)/bin/pip install --quiet --no-compile --constraint $(LOWEST)/bounds.txt --editable '.[dev]'
	touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-wheel: install
	rm -rf dist
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .
	tests/check_install.sh dist/*.whl
