# Each target first sets up what it needs in .venv. PYTHON must be 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint bench bench-hosts

demo: $(VENV)/.plot
	$(BIN)/bigsvd run pipelines/fertility.yaml

# Idle BLAS threads of one test process would spin on the other's core.
test: $(VENV)/.dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench .venv-softimpute/.ready .venv-intelex/.ready
	INTELEX_PYTHON=.venv-intelex/bin/python $(BIN)/python -m benchmarks.race
	$(BIN)/python -m benchmarks.embeddings
	$(BIN)/python -m benchmarks.shapes
	$(BIN)/python -m benchmarks.plans
	$(BIN)/python -m benchmarks.race_gaps --softimpute .venv-softimpute/bin/python $(if $(DATA),--data $(DATA))
	$(BIN)/python -m benchmarks.race_forest $(if $(DATA),$(addprefix $(DATA)/tables/,wine_white.csv california_housing.csv gss2014.csv))
	$(BIN)/python -m benchmarks.sane_fills
	$(BIN)/python -m benchmarks.race_lists $(if $(DATA),--data $(DATA))
	$(BIN)/python -m benchmarks.race_categories $(if $(DATA),$(DATA)/tables/german_credit.csv)
	$(BIN)/python -m benchmarks.eofs
	$(BIN)/python -m benchmarks.counts
	$(BIN)/python -m benchmarks.genotypes
	$(BIN)/python -m benchmarks.beyond_memory
	$(BIN)/python -m benchmarks.verbs
	$(BIN)/python -m benchmarks.formats
	$(BIN)/python -m benchmarks.growth
	$(BIN)/python -m benchmarks.series_growth
	$(BIN)/python -m benchmarks.grids
	$(if $(DATA),$(BIN)/python -m benchmarks.series $(DATA))
	$(if $(DATA),$(BIN)/python -m benchmarks.nightly $(DATA))
	$(BIN)/python -m benchmarks.updates
	$(BIN)/python -m benchmarks.cluster
	$(BIN)/python -m benchmarks.honesty
	$(BIN)/python -m benchmarks.timings

# Needs root, iproute2, and SeaweedFS's weed on PATH.
bench-hosts: $(VENV)/.dev
	$(BIN)/python -m benchmarks.hosts

$(VENV)/.%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

.venv-softimpute/.ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet fancyimpute "scikit-learn<1.6"
	touch $@

.venv-intelex/.ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet scikit-learn-intelex "scikit-learn<1.8" zarr
	touch $@
