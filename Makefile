BIN := .venv/bin
CORES := $(shell getconf _NPROCESSORS_ONLN)
# Without cached bytecode, each worker takes twice as long to collect the tests.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --maxprocesses 8 --dist loadgroup
QUICKSTART := policies/examples/quickstart.yaml

.PHONY: help install run test test-all lint format bench sweep fuzz soak pins tools

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-8s %s\n", $$1, $$2 }' Makefile

install: .venv/runtime.stamp ## Install the gatekeeper command into .venv

run: .venv/runtime.stamp ## Start the gate with a policy that needs no secret (ARGS=more flags)
	@echo 'Once it is ready, try this in another terminal. The second request is refused:'
	@echo
	@echo '  (cd "$(CURDIR)" && eval "$$($(BIN)/gatekeeper env --policy $(QUICKSTART))" && { curl -sSI https://example.com/; curl -sS http://example.org/; })'
	@echo
	@exec $(BIN)/gatekeeper serve --policy $(QUICKSTART) $(ARGS)

# These wait about half of the time, so two workers keep a core busy.
test: .venv/dev.stamp tools .tools/vendors.stamp ## Run the everyday tests (ARGS=flags for pytest)
	$(PYTEST) -n $$((2 * $(CORES))) -m 'not slow' $(ARGS)

test-all: test ## Then run the large transfers, containers, clusters, vendors and the manual
	$(PYTEST) -n $$(($(CORES) + 1)) -m slow $(ARGS)

lint: .venv/dev.stamp ## Check style, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

format: .venv/dev.stamp ## Fix style
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

BENCH_PYTHON := .tools/bench-python/bin/python
bench: .venv/dev.stamp .tools/bench.stamp .tools/vendors.stamp ## Run the benchmarks (ARGS=their flags)
	$$(test -x $(BENCH_PYTHON) && echo $(BENCH_PYTHON) || echo $(BIN)/python) -m benchmarks $(ARGS)

sweep: .venv/dev.stamp ## Time every feature at two sizes (ARGS=--only REGEX, or --write)
	$(BIN)/python -m benchmarks.sweep $(ARGS)

fuzz: .venv/dev.stamp .tools/atheris.stamp ## Fuzz each parser for a minute (ARGS=targets, --seconds N)
	PYTHONPATH=.tools/atheris $(BIN)/python -m fuzz $(ARGS)

soak: .venv/dev.stamp ## Run 15 minutes of mixed traffic through a gateway (ARGS=--minutes N)
	$(BIN)/python -m benchmarks.soak $(ARGS)

# An optimised Python, as uv and the image give users. Without micromamba, the benchmark uses .venv's.
.tools/bench.stamp: requirements-dev.txt | .venv/dev.stamp
	-test -x $(BENCH_PYTHON) || micromamba create --quiet --yes --prefix "$(CURDIR)/.tools/bench-python" -c conda-forge python=3.13
	-$(BIN)/uv pip install --quiet --compile-bytecode --python $(BENCH_PYTHON) -r requirements-dev.txt -e . && touch $@

# Apart from .venv, since it has wheels for few platforms.
.tools/atheris.stamp: | .venv/dev.stamp
	$(BIN)/uv pip install --quiet --python $(BIN)/python --target .tools/atheris atheris==3.1.0
	@touch $@

COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version 3.12 --no-header --no-annotate
pins: .venv/dev.stamp ## Redo requirements*.txt from pyproject.toml and requirements*.in
	$(COMPILE) --all-extras pyproject.toml requirements.in requirements-dev.in -o requirements-dev.txt $(ARGS)
	$(COMPILE) pyproject.toml requirements.in -o requirements.txt $(ARGS)

.venv/runtime.stamp: requirements.txt pyproject.toml
	scripts/install-python requirements.txt
	@touch $@

.venv/dev.stamp: requirements-dev.txt pyproject.toml
	scripts/install-python requirements-dev.txt
	@touch $@ .venv/runtime.stamp

tools:
	@scripts/install-tools

# Without these, their tests skip, or fail in CI.
.tools/vendors.stamp: requirements-vendors.txt scripts/install-vendors | .venv/dev.stamp tools
	-PATH="$(CURDIR)/.tools/bin:$$PATH:$(CURDIR)/$(BIN)" scripts/install-vendors && touch $@
