# PYTHON picks the interpreter. TEXT and MODEL give a demo your own text and a local model,
# and PAIRS gives demo-wor real errors.
PYTHON ?= $(shell for name in python3 python3.12 python3.11; do \
	$$name -c 'import sys; sys.exit(sys.version_info[:2] not in ((3, 11), (3, 12)))' 2>/dev/null \
	&& echo $$name && break; done)
# BACKEND says whose libraries install-tpu and install-gpu add: tensorflow or jax.
BACKEND ?= tensorflow
BIN := .venv/bin
READY := .venv/.installed
PEERS := .venv/.peers-installed
PYTEST := $(BIN)/python -m pytest -n 2 --dist worksteal

.PHONY: install install-gpu install-tpu demo demo-wor test test-all test-wheel lint

install: $(READY)

$(READY): pyproject.toml constraints.txt
	@test -n "$(PYTHON)" || { echo "PERT needs Python 3.11 or 3.12: make PYTHON=/path/to/it"; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

install-gpu: install-gpu-$(BACKEND)
install-tpu: install-tpu-$(BACKEND)

install-gpu-tensorflow: $(READY)
	$(BIN)/pip install -c constraints.txt 'tensorflow[and-cuda]'

install-gpu-jax: $(READY)
	$(BIN)/pip install -c constraints.txt -e '.[cuda]'

# Later releases of libtpu lack symbols that tensorflow-tpu loads. tensorflow-tpu comes last,
# since it fills the same folder as the plain tensorflow, which tf-models-official requires.
install-tpu-tensorflow: $(READY)
	$(BIN)/pip install libtpu==0.0.14
	$(BIN)/pip install --force-reinstall --no-deps tensorflow-tpu==2.20.0

install-tpu-jax: $(READY)
	@! $(BIN)/pip show -q tensorflow-tpu 2>/dev/null || \
		{ echo "JAX and tensorflow-tpu need different libtpus. Remove .venv first."; exit 1; }
	$(BIN)/pip install -c constraints.txt -e '.[tpu]'

demo: $(READY)
	$(BIN)/python demo.py $(if $(TEXT),--input_file='$(TEXT)') $(if $(MODEL),--init_checkpoint='$(MODEL)')

demo-wor: $(READY)
	$(BIN)/python demo_wor.py $(if $(TEXT),--input_file='$(TEXT)') \
		$(if $(MODEL),--init_checkpoint='$(MODEL)') $(if $(PAIRS),--pairs_file='$(PAIRS)')

test: $(READY)
	$(PYTEST) -m 'not slow'

# In one session, so that the fixtures are trained once. It lists the 50 slowest tests.
test-all: $(PEERS)
	$(PYTEST) --durations=50
	KERAS_BACKEND=jax $(PYTEST) tests/training/on_jax

test-wheel:
	PYTHON=$(PYTHON) .ci/wheel

$(PEERS): $(READY)
	$(BIN)/pip install --quiet -c constraints.txt -e '.[benchmark]'
	touch $@

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
