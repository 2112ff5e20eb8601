CLUSTER_LIBS = -levent_core -ljansson -lcurl -lssl -lcrypto

$(call role,cluster,$(wildcard spaced/cluster/*.c),$(CLUSTER_LIBS))
