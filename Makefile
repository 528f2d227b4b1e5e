PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test test-slow lint bench bench-scale bench-audits bench-studies bench-intervals bench-guarantee bench-production bench-peers bench-images bench-lora docs reference digests fingerprints

demo: $(READY)
	$(BIN)/fairsure demo

test: $(READY)
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

test-slow: $(READY)
	$(BIN)/pytest -q -m slow -n 2

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -c "from fairsure.study.plan.edits import edited_modules as e; \
		assert not e(), f'Run make digests, for {sorted(e())}.'"
	PATH="$(CURDIR)/$(BIN):$$PATH" snakefmt --check Snakefile workflow/Snakefile workflow/rules
	$(BIN)/snakemake --lint
	$(BIN)/snakemake --dry-run --quiet all
	$(BIN)/snakemake paper --dry-run --quiet all

bench: $(READY)
	test -d benchmarks/encoder || $(BIN)/python -m benchmarks.paths
	$(BIN)/python -m benchmarks

bench-scale: $(READY)
	$(BIN)/python -m benchmarks.scale

# make bench-audits [BEFORE=a/clone]
bench-audits: $(READY)
	$(BIN)/python -m benchmarks.audits

# make bench-studies TEXTS=bios.parquet [BEFORE=a/clone]
bench-studies: $(READY)
	$(BIN)/python -m benchmarks.studies "$(TEXTS)" $(if $(BEFORE),--before "$(BEFORE)")

bench-intervals: $(READY)
	$(BIN)/python -m benchmarks.intervals

bench-guarantee: $(READY)
	$(BIN)/python -m benchmarks.guarantee

bench-production: $(READY)
	$(BIN)/python -m benchmarks.production

bench-images: $(READY)
	$(BIN)/python -m benchmarks.images

bench-lora: $(READY)
	$(BIN)/python -m benchmarks.lora

# make bench-peers ADULT=adult.parquet
bench-peers: $(READY)
	$(BIN)/pip install --quiet --no-deps oxonfair==0.3
	$(BIN)/python -m benchmarks.peers "$(ADULT)"

docs: $(READY)
	$(BIN)/mkdocs build --strict

reference: $(READY)
	$(BIN)/python -m scripts.write_reference

digests: $(READY)
	$(BIN)/python -c "from fairsure.study.plan.edits import ship_digests; ship_digests()"

fingerprints: digests
	cd tests && OMP_NUM_THREADS=1 ../$(BIN)/python -m stored.guard

# fairlib is the reference in tests and benchmarks; its declared dependencies do not install.
$(READY): envs/requirements.lock pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement envs/requirements.lock
	$(BIN)/pip install --quiet --no-deps --editable . fairlib==0.1.0
	touch $@
