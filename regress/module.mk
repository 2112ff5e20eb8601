# Tests, fuzzing, lint and benchmarks.  ONLY=WORD picks by name.

PYTHON	?= /usr/bin/python3
FUZZ_SECONDS ?= 20
RUFF_VERSION = 0.17.8

HARNESS	= SPACED_BUILD=$(B) SPACED_IMAGES=$(IMAGES) SPACED_VENVS=$(B)/venv \
	PYTHONDONTWRITEBYTECODE=1 PYTHONPATH=regress/e2e/lib $(PYTHON)

include regress/containment/module.mk
include regress/faults/module.mk

$(call fuzzer,postmortem,spaced/engine/cell/postmortem.c spaced/engine/core/value.c, \
	-ljansson -lyaml -lpcre2-8)

$(IMAGES)/work.erofs: IMAGE_PACKAGES = gcc libc6-dev make vim-tiny
$(IMAGES)/browser.erofs: IMAGE_PACKAGES = chromium-headless-shell \
	default-jdk-headless fonts-dejavu-core
$(IMAGES)/clients.erofs: IMAGE_PACKAGES = nodejs npm postgresql-client \
	python3-grpcio python3-pip python3-requests python3-websockets
$(IMAGES)/services.erofs: IMAGE_PACKAGES = systemd-sysv dbus
$(IMAGES)/containers.erofs: IMAGE_PACKAGES = systemd-sysv dbus docker.io \
	docker-compose podman netavark slirp4netns uidmap \
	$(if $(filter 12.%,$(file </etc/debian_version)),,docker-cli passt)
$(IMAGES)/interpreter.erofs: IMAGE_PACKAGES = \
	$(shell sed -n 's/.*spaceimg build interpreter//p' etc/interpreter.yaml)

# The same images, with the minimal kernel.
minimal-images: images $(IMAGES)/work.erofs
	@$(DEPS) kernel
	@$(MAKE_IMAGE) -d $(IMAGES)/minimal kernel --minimal
	@ln -f $(IMAGES)/default.erofs $(IMAGES)/work.erofs $(IMAGES)/minimal

# Clients that Debian lacks, each in an environment of its own.
$(B)/venv/%/installed: regress/venv/%.txt
	@echo "==> Installing the Python packages of $<"
	@$(PYTHON) -m venv --clear $(@D)
	@$(@D)/bin/pip install --quiet --no-compile --requirement $<
	@touch $@

$(B)/venv/%.node/installed: regress/sdk/%.npm
	@echo "==> Installing the npm packages of $<"
	@rm -rf $(@D)
	@npm install --silent --ignore-scripts --no-audit --no-fund \
	    --prefix $(@D) $$(cat $<)
	@touch $@

# Debian has no SeaweedFS.  Without one, the tests of the store are skipped.
seaweedfs:
	@command -v weed >/dev/null || [ -x $(B)/venv/seaweedfs/bin/weed ] || \
	    ! command -v micromamba >/dev/null || { \
	    echo "==> Installing SeaweedFS"; \
	    micromamba create --quiet --yes --override-channels \
	    --channel conda-forge --prefix $(abspath $(B))/venv/seaweedfs seaweedfs; }

# Harbor needs Python 3.12.  Without that or micromamba, its test is skipped.
harbor:
	+@if $(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 12))'; then \
		$(SUBMAKE) $(B)/venv/harbor/installed; \
	elif [ ! -x $(B)/venv/harbor/bin/harbor ] && command -v micromamba >/dev/null; then \
		echo "==> Installing Harbor"; \
		micromamba create --quiet --yes --override-channels \
		    --channel conda-forge --prefix $(abspath $(B))/venv/harbor python=3.12 pip && \
		$(B)/venv/harbor/bin/pip install --quiet -r regress/venv/harbor.txt; \
	fi

RUN_TESTS = $(HARNESS) regress/run.py --only '$(ONLY)' $(if $(RESUME),--resume)

test-setup: root
	@$(DEPS) build run test
	+@$(SUBMAKE) all units images $(IMAGES)/work.erofs \
	    $(B)/venv/mcp/installed $(B)/venv/e2b/installed

test: test-setup
	+@$(SUBMAKE) B=$(B)/sanitize SANITIZE=1 all units
	@$(RUN_TESTS) release=$(B) sanitize=$(B)/sanitize

clients:
	+@$(SUBMAKE) $(IMAGES)/clients.erofs
	+@$(SUBMAKE) $(IMAGES)/containers.erofs
	+@$(SUBMAKE) $(IMAGES)/interpreter.erofs $(patsubst %,$(B)/venv/%/installed, \
	    e2b-old e2b.node e2b-old.node)
	+@$(SUBMAKE) $(IMAGES)/browser.erofs $(patsubst %,$(B)/venv/%/installed, \
	    aws crewai langchain playwright) harbor

# What takes long to make is left out where ONLY is known not to need it.
LAB_WORDS = lab firecracker kvm minimal
test-slow: test-setup seaweedfs
	@$(DEPS) slow deb
	+@$(SUBMAKE) $(IMAGES)/services.erofs
	+@$(if $(filter $(ONLY),$(LAB_WORDS) cluster package),,$(SUBMAKE) clients)
	+@$(if $(filter-out $(LAB_WORDS),$(ONLY)),,$(SUBMAKE) minimal-images)
	@$(RUN_TESTS) --slow release=$(B)
	+@$(if $(ONLY)$(filter 13.%,$(file </etc/debian_version)),, \
	    $(SUBMAKE) test-debian13-all)

# A root of Debian 13, in which this tree has a build folder of its own.
DEBIAN13 ?= $(B)/debian13
IN_DEBIAN13 = scripts/root.sh enter $(DEBIAN13)

$(DEBIAN13)/made: | root
	@echo "==> Making a root of Debian 13"
	@$(DEPS) run
	@mkdir -p $(B)
	@scripts/logged.sh $(B)/debian13.log scripts/root.sh make $(@D) trixie \
	    $$(sed -En 's/^(build|hosts)\s//p' scripts/packages)
	@touch $@

debian13-build: $(DEBIAN13)/made
	@$(IN_DEBIAN13) $(DEPS) build hosts
	@$(IN_DEBIAN13) make -s -j$$(nproc) WERROR=1 CFLAGS=-O2 all

# The short pass borrows this host's images.
test-debian13: debian13-build images
	@mkdir -p $(DEBIAN13)/images
	@cp -pu $(addprefix $(IMAGES)/,vmlinux initramfs default.erofs) \
	    $(DEBIAN13)/images
	@$(IN_DEBIAN13) env SPACED_IMAGES=/images PYTHONDONTWRITEBYTECODE=1 \
	    python3 -m pytest -q regress/e2e/hosts/test_hosts.py \
	    regress/e2e/cluster/test_courier.py -k "test_hosts or are_signed"

test-debian13-all: $(DEBIAN13)/made
	@$(IN_DEBIAN13) make WERROR=1 ONLY='$(ONLY)' RESUME='$(RESUME)' \
	    -k test test-slow

SOAK_MINUTES ?= 30
soak: test-setup
	@SOAK_MINUTES=$(SOAK_MINUTES) $(HARNESS) -m pytest -q -s regress/e2e/lifecycle/test_soak.py

# Debian 12 has mitmproxy, and Debian 13 does not.
mitmproxy:
	+@if apt-cache show mitmproxy 2>/dev/null | grep -q '^Version'; \
	    then $(DEPS) mitmproxy; \
	    else $(SUBMAKE) $(B)/venv/mitmproxy/installed; fi

bench: test-setup seaweedfs mitmproxy
	@$(DEPS) bench
	+@$(if $(findstring $(or $(ONLY),kernel),kernel),$(SUBMAKE) minimal-images)
	@$(HARNESS) regress/bench/bench.py --only '$(ONLY)' \
	    $(if $(ROUNDS),--rounds $(ROUNDS))

# Each pass installs and builds what it needs, so that its failure is reported.
report: root
	+@$(call set_up,build run containment)
	@$(HARNESS) regress/host_report.py --out '$(or $(REPORT),$(B)/report.md)' \
	    --bench '$(BENCH)' --kinds '$(KINDS)' \
	    $(if $(ROUNDS),--rounds '$(ROUNDS)') \
	    $(if $(PERCENT),--percent '$(PERCENT)') \
	    $(if $(FAULTS),--faults '$(FAULTS)') $(if $(SEED),--seed '$(SEED)') \
	    -- $(MAKE_COMMAND) --no-print-directory B='$(B)' IMAGES='$(IMAGES)'
.PHONY: report

FUZZ_NAMES = $(foreach name,$(notdir $(FUZZERS)), \
	$(if $(findstring $(or $(ONLY),$(name)),$(name)),$(name)))

fuzz:
	@$(DEPS) build fuzz
	+@$(SUBMAKE) B=$(B)/libfuzzer FUZZ=1 \
	    $(or $(addprefix fuzz-,$(FUZZ_NAMES)),$(error no fuzzer matches $(ONLY)))

# New inputs and crashes go to the build folder; the seeds are only read.
fuzz-%: $(B)/fuzz/%
	@mkdir -p $(B)/corpus/$*
	@$< -max_total_time=$(FUZZ_SECONDS) -timeout=10 \
	    -artifact_prefix=$(B)/$*- $(B)/corpus/$* regress/fuzz/seeds/$* \
	    >$(B)/$*.log 2>&1 || { tail -n 60 $(B)/$*.log; exit 1; }
	@echo "  FUZZ $*: $$(tail -n 1 $(B)/$*.log)"

sources	= $(sort $(shell find $(filter-out build/ $(B)/,$(wildcard */)) -name '$(1)'))
RUFF	= $(B)/ruff-$(RUFF_VERSION)/bin/ruff

lint:
	@$(DEPS) build lint
	+@$(SUBMAKE) -k -Otarget lint-format lint-layers lint-shell lint-man \
	    lint-python lint-console lint-tidy

lint-format:
	clang-format --dry-run --Werror $(call sources,*.[ch])

lint-tidy: $(addprefix tidy/,$(call sources,*.c))
tidy/%: %
	@echo "  TIDY $<"
	@out=$$(clang-tidy --quiet $< -- $(BASE_CFLAGS) $(CPPFLAGS) 2>&1) || \
	    { echo "$$out"; exit 1; }

lint-shell:
	shellcheck .ci/run $(call sources,*.sh) $(call sources,*.bash)

# Pages refer to each other before any is installed.
lint-man:
	! mandoc -Tlint $(wildcard man/*.[1-8]) 2>&1 | \
	    grep -v -e 'referenced manual not found' -e 'outdated mandoc.db'

lint-python: $(RUFF)
	$(RUFF) check --no-cache regress guest adapters scripts
	$(RUFF) format --no-cache --diff --quiet regress guest adapters scripts
	$(PYTHON) -m mypy --cache-dir $(B)/mypy $(foreach f,$(call sources,*.py), \
	    $(if $(filter test_% conftest.py,$(notdir $f)),,$f))

# Debian 12 has no ruff.
$(RUFF):
	$(PYTHON) -m venv $(@:/bin/ruff=)
	$(@D)/pip install --quiet ruff==$(RUFF_VERSION)

.PHONY: harbor soak mitmproxy debian13-build test-debian13 test-debian13-all
.PHONY: minimal-images clients seaweedfs test-setup test test-slow bench fuzz lint lint-format lint-tidy \
	lint-shell lint-man lint-python
