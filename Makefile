# GNU make.  Each folder's module.mk names its programs; $(B) is laid out as
# $(PREFIX) will be, so everything also runs where it was built.

VERSION	= 0.1.0
PREFIX	?= /usr/local
B	?= build
IMAGES	?= $(B)/images

CFLAGS	?= -O2 -g
BASE_CFLAGS = -std=c17 -D_GNU_SOURCE -DVERSION='"$(VERSION)"' -Icommon \
	-Wall -Wextra -Wshadow -Wformat=2 -Wmissing-prototypes \
	-Wstrict-prototypes -Wno-missing-field-initializers \
	$(if $(CI)$(WERROR),-Werror) -isystem /usr/include/libnl3 $(COMPAT)
HARDEN	= -fstack-protector-strong -fstack-clash-protection -fPIE \
	-ffunction-sections
BASE_LDFLAGS = -Wl,-z,relro,-z,now,-z,noexecstack,--as-needed,--gc-sections

# $(call accepted,FLAGS): FLAGS, if the compiler and the C library take them.
accepted = $(shell $(CC) -Werror -O2 $(1) -include features.h -E -xc /dev/null \
	>/dev/null 2>&1 && echo '$(1)')

# gcc 11 has neither FORTIFY_3 nor ZERO_INIT, and clang before 16 must be asked
# twice for the second.  The compiler is tried at first use, after "make deps".
FORTIFY_3 = -D_FORTIFY_SOURCE=3
ZERO_INIT = -ftrivial-auto-var-init=zero
ZERO_INIT_CLANG = $(ZERO_INIT) \
	-enable-trivial-auto-var-init-zero-knowing-it-will-be-removed-from-clang
FORTIFY	= $(eval FORTIFY := \
	$(or $(call accepted,$(FORTIFY_3)),-D_FORTIFY_SOURCE=2) \
	$(or $(call accepted,$(ZERO_INIT)),$(call accepted,$(ZERO_INIT_CLANG))))$(FORTIFY)

# glibc before 2.36 lacks this header, and the rest of what common/compat has.
COMPAT	= $(eval COMPAT := \
	$(if $(call accepted,-include sys/pidfd.h),,-isystem common/compat))$(COMPAT)

# SANITIZE=1 builds under ASan and UBSan, FUZZ=1 for libFuzzer as well.
ifdef FUZZ
CC	= clang
SANITIZE = 1
HARDEN	+= -fsanitize=fuzzer-no-link
endif
ifdef SANITIZE
HARDEN	+= -DSANITIZE -fsanitize=address,undefined -fno-sanitize-recover=all \
	-fno-omit-frame-pointer
else
HARDEN	+= $(FORTIFY)
endif

# An object's list of headers must hold however $(B) is spelled the next time.
DEPEND	= -MMD -MP -MT '$$(B)/$(@:$(B)/%=%)'

objects	= $(patsubst %.c,$(B)/obj/%.o,$(1))

# $(call link,LIST,PATH,SOURCES,LIBRARIES): make $(B)/PATH and add it to LIST.
define link_rule
$(1) += $(B)/$(2)
$(B)/$(2): $(call objects,$(3)) $(B)/obj/common.a
	@mkdir -p $$(@D)
	@echo "  LD $$@"
	@$$(CC) $$(HARDEN) $$(BASE_LDFLAGS) $$(LDFLAGS) -pie -o $$@ $$^ $(4) -lbsd
endef
link	= $(eval $(call link_rule,$(1),$(2),$(3),$(4)))
program	= $(call link,PROGRAMS,$(1),$(2),$(3))
role	= $(call program,libexec/spaced/spaced-$(1),$(2),$(3) -lseccomp -lcap)
unit	= $(call link,UNITS,unit/$(1),regress/unit/$(1).c $(2),$(3) -lcmocka)
fuzzer	= $(call link,FUZZERS,fuzz/$(1),regress/fuzz/$(1).c $(2),$(3) $(FUZZ_LIB))
FUZZ_LIB := -fsanitize=fuzzer
wraps	= $(foreach name,setsockopt $(1),-Xlinker --wrap=$(name))

# Targets that set themselves up install first, and then build in another make:
# on every core, and leaving standard input and output to what follows.
DEPS	= scripts/deps.sh
SUBMAKE	= $(MAKE) -s --no-print-directory </dev/null >&2 \
	$(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
include $(wildcard */module.mk spaced/*/module.mk)

all: $(PROGRAMS) $(DATA)
units: $(UNITS)
fuzzers: $(FUZZERS)

$(B)/obj/%.o: %.c
	@mkdir -p $(@D)
	@echo "  CC $<"
	@$(CC) $(BASE_CFLAGS) $(HARDEN) $(CPPFLAGS) $(CFLAGS) $(DEPEND) -c -o $@ $<

$(B)/obj/common.a: $(call objects,$(wildcard common/*/*.c))
	@rm -f $@
	@$(AR) rcs $@ $^

deps:
	@$(DEPS) build run

root:
	@[ "$$(id -u)" = 0 ] || { \
	    echo "Virtual machines need root: sudo make $(MAKECMDGOALS)" >&2; \
	    exit 1; }

# On a host that is not Debian, DEBIAN_MIRROR says where guests' packages are.
SPACEIMG = $(B)/sbin/spaceimg
MAKE_IMAGE = $(SPACEIMG) $(if $(DEBIAN_MIRROR),-m '$(DEBIAN_MIRROR)')

images: $(IMAGES)/default.erofs $(IMAGES)/.refreshed

# A stamp, since spaceimg leaves an initramfs alone that would not change.
$(IMAGES)/.refreshed: $(GUEST_PROGRAMS) $(BUILDER_FILES) $(SPACEIMG)
	@echo "==> Making the guest's kernel and initramfs"
	@[ -f $(IMAGES)/vmlinux ] || apt-get -qq update || true
	@$(MAKE_IMAGE) -d $(IMAGES) kernel
	@touch $@

$(IMAGES)/%.erofs: | $(IMAGES)/.refreshed
	@echo "==> Making the image $*, which takes a minute or two"
	@$(MAKE_IMAGE) -d $(IMAGES) build $* $(IMAGE_PACKAGES)

# $(call set_up,PURPOSES): install and build, with the details in a log.
LOGGED	= scripts/logged.sh $(B)/setup.log
set_up	= mkdir -p $(B) && rm -f $(B)/setup.log && $(LOGGED) $(DEPS) $(1) && \
	{ $(MAKE) -sq all || echo "==> Building spaced" >&2; } && \
	$(LOGGED) $(SUBMAKE) all images

# CMD is the guest's to expand, not make's.
unexport CMD
run: export SPACED_COMMAND := $(value CMD)
run: root
	+@$(call set_up,build run)
	@exec scripts/run.sh $(B) $(IMAGES) "$$SPACED_COMMAND"

demo: root
	+@$(call set_up,build run demo)
	@exec unshare --net scripts/demo.sh $(B) $(IMAGES)

# $(call installs,FILE,PATH,MODE): install FILE as $(PREFIX)/PATH.
installs = $(1):$(2):$(3)
INSTALLED = \
	$(foreach f,$(PROGRAMS),$(call installs,$f,$(f:$(B)/%=%),755)) \
	$(foreach f,$(DATA),$(call installs,$f,$(f:$(B)/%=%),644)) \
	$(foreach n,1 5 7 8,$(foreach f,$(wildcard man/*.$n), \
	    $(call installs,$f,share/man/man$n/$(notdir $f),644))) \
	$(foreach f,$(wildcard README.md etc/*.yaml docs/*.md docs/*.png docs/*.yaml), \
	    $(call installs,$f,share/doc/spaced/$(notdir $f),644)) \
	$(call installs,etc/spaced.logrotate,share/doc/spaced/spaced.logrotate,644) \
	$(call installs,etc/spacectl.bash,share/bash-completion/completions/spacectl,644) \
	$(call installs,etc/spaced.service,$(UNIT),644)
UNIT	= lib/systemd/system/spaced.service
each_installed = printf '%s\n' $(INSTALLED) | while IFS=: read -r file path mode

# A daemon starts its children by path, and must not meet another release's.
not-running:
	@[ -z "$$(find -L /proc/[0-9]*/exe -maxdepth 0 \
	    -samefile "$(DESTDIR)$(PREFIX)/sbin/spaced" 2>/dev/null)" ] || { \
	    echo "$(PREFIX)/sbin/spaced is running; stop it first," \
	    "which saves its sandboxes" >&2; exit 1; }

install: all not-running
	@$(each_installed); do \
		echo "  INSTALL $(DESTDIR)$(PREFIX)/$$path"; \
		install -D -m $$mode $$file "$(DESTDIR)$(PREFIX)/$$path" || exit; \
	done
	@sed -i 's|@PREFIX@|$(PREFIX)|' "$(DESTDIR)$(PREFIX)/$(UNIT)"

uninstall: not-running
	@$(each_installed); do \
		rm -fv "$(DESTDIR)$(PREFIX)/$$path" || exit; \
	done
	@for d in libexec/spaced share/spaced/build share/spaced/console \
	    share/spaced share/doc/spaced; do \
		[ ! -d "$(DESTDIR)$(PREFIX)/$$d" ] || \
		    rmdir "$(DESTDIR)$(PREFIX)/$$d" || exit; \
	done

deb:
	@$(DEPS) build deb
	@scripts/deb.sh $(B)

clean:
	rm -rf $(B)

.PHONY: all units fuzzers deps root images run demo install uninstall deb clean
.PHONY: not-running
-include $(shell find $(B)/obj -name '*.d' 2>/dev/null)
