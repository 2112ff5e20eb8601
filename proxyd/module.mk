include proxyd/filter/module.mk

# What edge and uplink share.
WIRE_SRCS = $(addprefix proxyd/,h2.c http.c http1.c link.c wire.c write1.c)
WIRE_LIBS = -levent_core -lssl -lcrypto -lnghttp2

$(call role,edge,$(wildcard proxyd/edge/*.c) $(WIRE_SRCS),$(WIRE_LIBS))
$(call role,uplink,$(wildcard proxyd/uplink/*.c) $(WIRE_SRCS) proxyd/pem.c \
	$(FILTER_SRCS),$(WIRE_LIBS) $(FILTER_LIBS) -lcares -lyaml)
$(call role,keyd,$(wildcard proxyd/keyd/*.c) proxyd/pem.c, \
	-levent_core -lcrypto -lyaml -lpcre2-8)

$(call unit,http1,proxyd/http.c proxyd/http1.c)

$(call fuzzer,dns,proxyd/edge/dnsmsg.c)
$(call fuzzer,hello,proxyd/edge/hello.c)
$(call fuzzer,hostfiles,proxyd/uplink/hostfiles.c)
$(call fuzzer,http1,proxyd/http.c proxyd/http1.c proxyd/write1.c)
$(call fuzzer,link,proxyd/http.c proxyd/link.c proxyd/write1.c, \
	-levent_core -ljansson)
$(call fuzzer,nflog,proxyd/edge/nflog.c)
