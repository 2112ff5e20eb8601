# The agent runs alone in an initramfs, where no sanitizer's runtime can, so it
# is static and has objects of its own.
AGENT_SOURCES = $(wildcard guest/agent/*.c guest/agent/inspector/*.c) \
	 $(addprefix common/, \
	base/buf.c base/log.c base/text.c base/util.c \
	ipc/attr.c ipc/loop.c ipc/msg.c ipc/peer.c proto/tree.c \
	proto/tree_receive.c proto/tree_send.c base/space.c base/sparse.c \
	base/ranges.c)
TOOL_SOURCES = $(wildcard guest/tool/*.c) guest/agent/etc.c \
	guest/agent/image.c $(addprefix common/, base/buf.c base/log.c \
	base/text.c base/util.c ipc/attr.c)
AGENT_HARDEN = -fstack-protector-strong -fstack-clash-protection -fPIE \
	-ffunction-sections $(FORTIFY)
# libevent names these, and the real ones cannot be linked statically.
AGENT_UNUSED = freeaddrinfo getaddrinfo getprotobynumber getservbyname

GUEST_PROGRAMS = $(B)/libexec/spaced/spaced-agent $(B)/libexec/spaced/spaced-tool
BUILDER_FILES = $(patsubst guest/%,$(B)/share/spaced/%, \
	$(wildcard guest/build/*.py guest/build/*.sh))
PROGRAMS += $(GUEST_PROGRAMS) $(B)/sbin/spaceimg
DATA += $(B)/share/spaced/kernel.config $(BUILDER_FILES)

$(B)/obj/static/%.o: %.c
	@mkdir -p $(@D)
	@echo "  CC $< (static)"
	@$(CC) $(BASE_CFLAGS) $(AGENT_HARDEN) $(CPPFLAGS) $(CFLAGS) $(DEPEND) \
	    -c -o $@ $<

$(B)/obj/static/guest/agent/interpret.o: guest/agent/interpreter.py \
	guest/agent/formatters.py

$(B)/libexec/spaced/spaced-agent: $(AGENT_SOURCES:%.c=$(B)/obj/static/%.o)
$(B)/libexec/spaced/spaced-tool: $(TOOL_SOURCES:%.c=$(B)/obj/static/%.o)

# Stripped, so that the initramfs does not depend on where it was built.
$(GUEST_PROGRAMS):
	@mkdir -p $(@D)
	@echo "  LD $@"
	@$(CC) $(BASE_LDFLAGS) $(LDFLAGS) -static-pie -s -Wl,--build-id=none \
	    $(AGENT_UNUSED:%=-Wl,--defsym=%=abort) -o $@ $^ -levent_core -ljansson \
	    -lmd

$(B)/sbin/spaceimg: guest/spaceimg.sh
	@install -D -m 755 $< $@

$(B)/share/spaced/%: guest/%
	@install -D -m 644 $< $@

$(call unit,agent_backlog,guest/agent/backlog.c)
$(call unit,agent_etc,guest/agent/etc.c)
$(call fuzzer,agent_etc,guest/agent/etc.c)
$(call fuzzer,agent_image,guest/agent/image.c guest/agent/etc.c)
$(call unit,tool_spec,guest/tool/spec.c,-ljansson)
$(call fuzzer,tool_spec,guest/tool/spec.c,-ljansson)
$(call fuzzer,tool_modules,guest/tool/modules.c)
EXT4_PARTS = $(addprefix guest/agent/inspector/,ext4.c ext4_journal.c \
	ext4_orphans.c unchanged.c)
$(call fuzzer,agent_ext4,$(EXT4_PARTS))
