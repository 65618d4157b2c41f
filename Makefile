# `make test` needs neither root nor a cluster. What it installs goes under target/.

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
TOOLS := $(TARGET)/tools
VENV := $(TOOLS)/venv/bin
export RABBITMQ_HOME ?= $(TOOLS)/rabbitmq
export RABBITMQ_3_HOME ?= $(TOOLS)/rabbitmq-3
export E2E_OLD_RELEASE ?= $(TOOLS)/release-0.1
export TOPICMESH_BIN ?= $(TARGET)/debug/topicmesh

# Every build selects the whole workspace. Selecting less changes the features of the
# dependencies, and cargo then builds them all again.
WORKSPACE := --workspace --locked
SOURCES = git ls-files --cached --others --exclude-standard

.PHONY: help build test test-rust test-broker lint bench check-image check-install dist
.PHONY: python rabbitmq rabbitmq-3 actionlint
.PHONY: test-features feature-figures screenshot
.PHONY: test-amqp10 test-clients client-suites
.PHONY: old-release e2e e2e-figures generate
.PHONY: simulate soak fuzz

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | expand -t 16

build: ## Build the binary and the tests
	cargo test $(WORKSPACE) --no-run

test: test-rust test-clients test-amqp10 test-broker test-features ## Run every test that needs no cluster

test-rust: build rabbitmq ## Run the Rust tests; ONLY=word selects some, and SKIP=word leaves some out
	cargo test $(WORKSPACE) --no-fail-fast -- $(ONLY) $(addprefix --skip=,$(SKIP))

test-amqp10: build python ## Test AMQP 1.0 with Qpid Proton and rhea
	cd tests/amqp10 && npm ci --no-audit --no-fund
	$(VENV)/pytest tests/amqp10 -k '$(ONLY)'

test-broker: build python ## Test the broker's admin routes, logins, probes and metrics
	$(VENV)/pytest tests/broker -k '$(ONLY)'

test-clients: build python rabbitmq rabbitmq-3 ## Test AMQP 0-9-1 with stock clients, and against RabbitMQ
	cd tests/clients && npm install --silent --no-audit --no-fund
	$(VENV)/pytest tests/clients -k '$(ONLY)' $(CLIENTS)

client-suites: build rabbitmq ## Run client libraries' own suites on both brokers; SUITES=kombu selects
	tests/clients/suites/run.sh $(TOOLS)/suites $(SUITES)

test-features: build python ## Test last values, groups, dead letters, the verbs, the console and the docs
	$(VENV)/pytest tests/features tests/console -k '$(ONLY)'

lint: python actionlint ## Check formatting, and run the linter of each language here
	cargo fmt --all --check
	cargo clippy $(WORKSPACE) --all-targets --all-features -- --deny warnings
	$(SOURCES) | xargs grep -lE '^#!.*\b(ba)?sh$$|^# shellcheck shell=' \
		| xargs $(VENV)/shellcheck --external-sources --source-path=SCRIPTDIR
	$(VENV)/ruff check --cache-dir $(TARGET)/ruff
	$(VENV)/ruff format --check --cache-dir $(TARGET)/ruff
	$(SOURCES) '*.py' ':!tests' | xargs -r $(VENV)/mypy --strict --cache-dir $(TARGET)/mypy
	cd crates/shard/console && npm ci --no-audit --no-fund && npm run lint
	$(VENV)/hadolint Dockerfile
	$(TOOLS)/actionlint/bin/actionlint -shellcheck $(VENV)/shellcheck

check-image: python ## Check that the files that Docker would send are enough to compile the image
	$(VENV)/python tests/check_image.py $(TARGET)

python:
	tests/setup.sh python $(TOOLS)/venv

rabbitmq:
	tests/setup.sh rabbitmq $(RABBITMQ_HOME)

rabbitmq-3:
	tests/setup.sh rabbitmq-3 $(RABBITMQ_3_HOME)

actionlint:
	tests/setup.sh actionlint $(TOOLS)/actionlint

# The data goes under target/, because /tmp is often memory, where an fsync costs nothing.
bench: rabbitmq ## Measure beside RabbitMQ; BENCH='--quick single' selects, BENCH=--list lists
	cargo build $(WORKSPACE) --release --bins
	mkdir -p $(TARGET)/bench
	TMPDIR=$(TARGET)/bench $(TARGET)/release/benchmarks $(BENCH)

feature-figures: python ## Measure last values, groups and dead letters; FIGURES='--only groups' selects
	cargo build $(WORKSPACE) --release --bins
	mkdir -p $(TARGET)/bench
	TMPDIR=$(TARGET)/bench TOPICMESH_BIN=$(TARGET)/release/topicmesh PYTHONPATH=tests \
		$(VENV)/python tests/features/figures.py $(FIGURES)

simulate: ## Run the simulator; SEEDS=20000 says how many, and SEEDS=1 FIRST=7 tells one run's story
	cargo build $(WORKSPACE) --release --bins
	$(TARGET)/release/simulate $(or $(SEEDS),2000) $(or $(FIRST),0)

soak: ## Run an hour of mixed traffic with kills and pauses; SOAK='--minutes 10' shortens it
	cargo build $(WORKSPACE) --release --bins
	mkdir -p $(TARGET)/bench
	TMPDIR=$(TARGET)/bench $(TARGET)/release/soak $(SOAK)

fuzz: ## Run each fuzz target for ten minutes; ONLY=frames selects one
	for target in $(or $(ONLY),frames frames10 selector recovery snapshot); do fuzz/run.sh $$target || exit; done

screenshot: build python ## Take docs/console.png again
	PYTHONPATH=tests $(VENV)/python tests/console/screenshot.py docs/console.png

dist: ## Build the binary's archive and the chart's package, in target/dist; needs helm
	cargo build $(WORKSPACE) --release --bin topicmesh
	deploy/dist.sh $(TARGET)/release/topicmesh $(TARGET)/dist

check-install: ## Check that `cargo install` of the last commit gives a binary that runs `up`
	tests/check-install.sh $(TARGET)/install

old-release:
	tests/e2e/old-release.sh $(E2E_OLD_RELEASE)

e2e: build python $(if $(E2E_CONTEXT),,old-release) ## Test on Kubernetes, as root or with E2E_CONTEXT and E2E_IMAGE; ONLY=word selects
	tests/e2e/run.sh $(VENV)/pytest tests/e2e -k '$(ONLY)'

e2e-figures: python ## Measure the operator and the subscription service on Kubernetes
	cargo build $(WORKSPACE) --release --bins
	TOPICMESH_BIN=$(TARGET)/release/topicmesh PYTHONPATH=tests E2E_OLD_RELEASE= \
		tests/e2e/run.sh $(VENV)/python tests/e2e/figures.py

generate: ## Write the CRDs, docs/reference.md, deploy/topicmesh.yaml and the console's types; needs helm
	GENERATE=1 cargo test $(WORKSPACE) generated::
	deploy/render.sh >$(TARGET)/topicmesh.yaml && mv $(TARGET)/topicmesh.yaml deploy
