# GNU make.  Each folder's module.mk names its programs; $(B) is laid out as
# $(PREFIX) will be, so everything also runs where it was built.

VERSION	= 0.1.0
PREFIX	?= /usr/local
B	?= build

CFLAGS	?= -O2 -g
BASE_CFLAGS = -std=c17 -D_GNU_SOURCE -DVERSION='"$(VERSION)"' -Icommon \
	-Wall -Wextra -Wshadow -Wformat=2 -Wmissing-prototypes \
	-Wstrict-prototypes -Wno-missing-field-initializers \
	$(if $(CI)$(WERROR),-Werror) -isystem /usr/include/libnl3
HARDEN	= -fstack-protector-strong -fstack-clash-protection -fPIE \
	-ffunction-sections
BASE_LDFLAGS = -Wl,-z,relro,-z,now,-z,noexecstack,--as-needed,--gc-sections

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
HARDEN	+= -D_FORTIFY_SOURCE=3 -ftrivial-auto-var-init=zero
endif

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

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
include $(wildcard */module.mk spaced/*/module.mk)

all: $(PROGRAMS)
units: $(UNITS)
fuzzers: $(FUZZERS)

$(B)/obj/%.o: %.c
	@mkdir -p $(@D)
	@echo "  CC $<"
	@$(CC) $(BASE_CFLAGS) $(HARDEN) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

$(B)/obj/common.a: $(call objects,$(wildcard common/*.c))
	@rm -f $@
	@$(AR) rcs $@ $^

install: all
	for f in $(PROGRAMS:$(B)/%=%); do \
		install -D -m 755 $(B)/$$f "$(DESTDIR)$(PREFIX)/$$f" || exit; \
	done
	for f in $(notdir $(wildcard man/*.[1-8])); do \
		install -D -m 644 man/$$f \
		    "$(DESTDIR)$(PREFIX)/share/man/man$${f##*.}/$$f" || exit; \
	done
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/share/doc/spaced" \
	    etc/spaced.yaml README.md docs/*.md

clean:
	rm -rf $(B)

.PHONY: all units fuzzers install clean
-include $(shell find $(B)/obj -name '*.d' 2>/dev/null)
