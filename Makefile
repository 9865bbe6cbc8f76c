# A thin layer over the `urlb` command, which it first installs into .venv.
#   make bench AGENT=cic,ddpg PROTOCOL=lite TASKS=walker SEEDS=1-3 OUT=somewhere ARGS="--jobs 2"
# CUDA=13 (or 12) installs JAX for that CUDA version. PYTHON names the interpreter to use.

ROOT := $(patsubst %/,%,$(dir $(firstword $(MAKEFILE_LIST))))
VENV ?= $(ROOT)/.venv
URLB := $(VENV)/bin/urlb
ifeq ($(origin CUDA),environment)  # Some machines export it, with another meaning.
CUDA :=
endif
# One stamp for each extra of pyproject.toml that has been installed.
EXTRAS := $(if $(CUDA),cuda$(CUDA)) $(if $(filter udrl-gym,$(PROTOCOL)),gym) \
	$(if $(filter --wandb --wandb=%,$(ARGS)),wandb) \
	$(patsubst --on=%,%,$(filter --on=ray --on=slurm,$(subst --on ,--on=,$(strip $(ARGS)))))
INSTALLED := $(VENV)/installed $(addprefix $(VENV)/installed-,$(EXTRAS))

quote = '$(subst ','\'',$(1))'
option = $(if $(value $(2)),--$(1) $(call quote,$(value $(2))))
SELECTION = $(call option,protocol,PROTOCOL) $(call option,tasks,TASKS)

ifneq ($(filter-out 12 13,$(CUDA)),)
$(error CUDA must be 12 or 13, not $(CUDA))
endif
ifneq ($(filter bench check,$(MAKECMDGOALS)),)
ifeq ($(AGENT),)
$(error Name an agent, as in: make $(MAKECMDGOALS) AGENT=cic)
endif
endif

.PHONY: help install bench smoke check leaderboard report status perf gpu-baselines baselines versions lint test requirements

help:
	@echo "make bench AGENT=cic   run the benchmark; also takes PROTOCOL, TASKS, SEEDS, OUT, ARGS, CUDA"
	@echo "make smoke             the same at a tiny size, to see that it works"
	@echo "make check AGENT=...   see whether an agent keeps the contract"
	@echo "make leaderboard       rank the results so far"
	@echo "make report            a page of tables and plots"
	@echo "make status            how far the runs are"
	@echo "make perf              where a frame's time goes"
	@echo "make baselines         train the shipped baselines again, which takes hours; or ARGS=--export-only"
	@echo "make gpu-baselines     on a GPU: perf, then ddpg under urlb in both precisions, compared"
	@echo "make versions          declare that edits to urlb change no result; NEW=cic if they do"
	@echo "make test              lint, types and tests"
	@echo "make install           only set up .venv"

install: $(INSTALLED)

smoke: AGENT ?= cic
smoke: override PROTOCOL = smoke
bench smoke: $(INSTALLED)
	@$(URLB) bench $(call option,agent,AGENT) $(SELECTION) $(call option,seeds,SEEDS) \
		$(call option,out,OUT) $(ARGS)

check: $(INSTALLED)
	@$(URLB) check $(call quote,$(value AGENT)) $(ARGS)

leaderboard report: $(INSTALLED)
	@$(URLB) $@ $(if $(OUT),$(call quote,$(value OUT))) $(call option,agent,AGENT) \
		$(SELECTION) $(ARGS)

status: $(INSTALLED)
	@$(URLB) status $(call option,out,OUT)

perf: $(INSTALLED)
	@$(URLB) perf $(call option,agent,AGENT) $(SELECTION) \
		$(if $(OUT),--out $(call quote,$(value OUT)/perf.csv)) $(ARGS)

baselines: $(INSTALLED)
	@$(VENV)/bin/python $(ROOT)/scripts/baselines.py $(call option,agent,AGENT) \
		$(call option,protocol,PROTOCOL) $(call option,seeds,SEEDS) $(call option,out,OUT) $(ARGS)

gpu-baselines: SEEDS ?= 1-3
gpu-baselines: $(INSTALLED)
	@$(VENV)/bin/python -c 'import jax; jax.devices("gpu")' 2>/dev/null \
		|| { echo "JAX finds no GPU. On a machine with one, add CUDA=13." >&2; exit 2; }
	@$(URLB) perf
	@for protocol in urlb urlb+precision=bfloat16; do \
		$(VENV)/bin/python $(ROOT)/scripts/baselines.py --agent ddpg --protocol $$protocol \
			$(call option,seeds,SEEDS) $(call option,out,OUT) || exit; \
	done
	@$(VENV)/bin/python $(ROOT)/scripts/compare_precision.py

versions: $(INSTALLED)
	@$(VENV)/bin/python $(ROOT)/scripts/declare_versions.py $(if $(NEW),--new $(NEW))

lint: $(INSTALLED) $(VENV)/installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-logo

test: lint
	$(VENV)/bin/pytest -q -n auto --maxprocesses 4 --dist worksteal $(ARGS)

requirements:
	uv pip compile -q pyproject.toml --extra dev --universal --upgrade \
		--no-annotate --custom-compile-command "make requirements" -o requirements.txt

$(VENV)/installed: $(ROOT)/pyproject.toml $(ROOT)/requirements.txt
	@PYTHON=$(call quote,$(PYTHON)) sh $(ROOT)/scripts/install.sh $(VENV) >&2
	@touch $@

$(VENV)/installed-%: $(VENV)/installed
	@sh $(ROOT)/scripts/install.sh $(VENV) $* >&2
	@touch $@
