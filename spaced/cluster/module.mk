CLUSTER_LIBS = -levent_core -ljansson -lcurl -lssl -lcrypto

# Under gcc 14's ASan the linker keeps the parser that is beside config_address().
CLUSTER_LIBS += $(if $(SANITIZE),-lyaml -lpcre2-8)

$(call role,cluster,$(wildcard spaced/cluster/*.c),$(CLUSTER_LIBS))
$(call fuzzer,etcd,spaced/cluster/etcd_reply.c,-ljansson -lcrypto)
$(call unit,place,spaced/cluster/place.c,-ljansson)
$(call unit,frame,spaced/cluster/frame.c)
$(call fuzzer,frame,spaced/cluster/frame.c)
