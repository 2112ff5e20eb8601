API_LIBS = -levent_core -ljansson -lssl -lcrypto
BRIDGE_PARTS = spaced/api/dialect.c \
	$(filter-out %/main.c,$(wildcard spaced/api/bridge/*.c))
BRIDGE_LIBS = -levent_core -ljansson -lcrypto -lz

$(call role,api,$(wildcard spaced/api/*.c),$(API_LIBS))
$(call role,bridge,spaced/api/bridge/main.c $(BRIDGE_PARTS),$(BRIDGE_LIBS))

$(call unit,api_form,spaced/api/form.c spaced/api/bridge/multipart.c, \
	-ljansson -lcrypto)
$(call fuzzer,api,$(filter-out %/main.c,$(wildcard spaced/api/*.c)), \
	$(API_LIBS) -Xlinker --wrap=accept4 -Xlinker --wrap=setsockopt)
$(call fuzzer,api_form,spaced/api/form.c spaced/api/dialect.c,-ljansson -lcrypto)
$(call fuzzer,api_visit,spaced/api/visit.c)
$(call fuzzer,bridge,$(BRIDGE_PARTS),$(BRIDGE_LIBS))
$(call fuzzer,multipart,spaced/api/bridge/multipart.c)
$(call fuzzer,api_log,spaced/api/log_entry.c spaced/api/log_search.c \
	spaced/api/form.c,-ljansson -lcrypto)
