VERSION := $(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo venv test test-long lint constraints

demo: .venv/has-demo
	$(BIN)/hazecast demo $(ARGS)

venv: .venv/has-base

test: .venv/has-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal $(ARGS)

test-long: .venv/has-dev
	$(BIN)/pytest --long -m long $(ARGS)

lint: .venv/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# It does not depend on the environment, which cannot be installed once a minimum version exceeds its pin.
constraints:
	@test -x $(BIN)/uv || $(MAKE) .venv/has-dev
	$(BIN)/uv pip compile -q pyproject.toml --all-extras --universal --upgrade --python-version $(VERSION) \
		--no-header --no-annotate -o constraints.txt

# The stem is the extra to install, or `base` for none. A working environment of this version is reused.
.venv/has-%: pyproject.toml constraints.txt .python-version
	@{ test -x $(BIN)/pip && $(BIN)/python -V | grep -qF 'Python $(VERSION).'; } 2>/dev/null || \
		{ python=$$(deploy/find-python.sh .python) && "$$python" -m venv --clear .venv; }
	$(BIN)/pip install -q --disable-pip-version-check -c constraints.txt -e ".$(filter-out [base],[$*])"
	@touch $@
