include proxyd/filter/module.mk

# What edge and uplink share.
WIRE_SRCS = proxyd/h2.c proxyd/link.c
WIRE_LIBS = -levent_core -lssl -lcrypto -lnghttp2

$(call role,edge,$(wildcard proxyd/edge/*.c) $(WIRE_SRCS),$(WIRE_LIBS))
$(call role,uplink,$(wildcard proxyd/uplink/*.c) $(WIRE_SRCS) \
	$(FILTER_SRCS),$(WIRE_LIBS) $(FILTER_LIBS) -lcares -lyaml)
$(call role,keyd,$(wildcard proxyd/keyd/*.c) proxyd/filter/scrub.c, \
	-levent_core -lcrypto -lidn -lyaml -lpcre2-8 -lxxhash)
$(call role,token,$(wildcard proxyd/token/*.c),-lcurl -lssl -lcrypto -ljansson)

$(call unit,http1)

$(call unit,leaf,proxyd/edge/leaf.c proxyd/keyd/ca.c, \
	-levent_core -lssl -lcrypto -Xlinker --wrap=wall_ms)

$(call unit,keyd_seal,proxyd/keyd/seal.c,-lcrypto)
$(call fuzzer,keyd_seal,proxyd/keyd/seal.c,-lcrypto)
$(call fuzzer,dns,proxyd/edge/dnsmsg.c)
$(call fuzzer,hello,proxyd/edge/hello.c)
$(call fuzzer,hostfiles,proxyd/uplink/hostfiles.c)
$(call fuzzer,http1)
$(call fuzzer,link,proxyd/link.c,-levent_core -ljansson)
$(call unit,token,proxyd/token/answer.c,-ljansson)
$(call fuzzer,token,proxyd/token/answer.c,-ljansson)
$(call fuzzer,nflog,proxyd/edge/nflog.c)

# Whole processes, with the target in place of their channels and sockets.
$(call fuzzer,edge,$(filter-out %/main.c %/syscalls.c, \
	$(wildcard proxyd/edge/*.c)) $(WIRE_SRCS), \
	$(WIRE_LIBS) $(call wraps,accept4 getsockname))
$(call fuzzer,uplink,$(filter-out %/main.c %/syscalls.c, \
	$(wildcard proxyd/uplink/*.c)) $(WIRE_SRCS) $(FILTER_SRCS), \
	$(WIRE_LIBS) $(FILTER_LIBS) -lcares -lyaml \
	$(call wraps,socket connect ares_send))
