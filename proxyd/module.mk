include proxyd/filter/module.mk

# What edge and uplink share.
HTTP_SRCS = $(addprefix proxyd/,http.c http1.c link.c)
WIRE_SRCS = $(HTTP_SRCS) $(addprefix proxyd/,h2.c wire.c write1.c)
WIRE_LIBS = -levent_core -lssl -lcrypto -lnghttp2

$(call role,edge,$(wildcard proxyd/edge/*.c) $(WIRE_SRCS),$(WIRE_LIBS))
$(call role,uplink,$(wildcard proxyd/uplink/*.c) $(WIRE_SRCS) proxyd/pem.c \
	$(FILTER_SRCS),$(WIRE_LIBS) $(FILTER_LIBS) -lcares -lyaml)
$(call role,keyd,$(wildcard proxyd/keyd/*.c) proxyd/pem.c, \
	-levent_core -lcrypto -lyaml -lpcre2-8)
