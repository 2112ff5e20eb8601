CLUSTER_LIBS = -levent_core -ljansson -lcurl -lssl -lcrypto

$(call role,cluster,$(wildcard spaced/cluster/*.c),$(CLUSTER_LIBS))
$(call fuzzer,etcd,spaced/cluster/reply.c,-ljansson -lcrypto)
$(call unit,place,spaced/cluster/place.c,-ljansson)
$(call unit,frame,spaced/cluster/frame.c)
$(call fuzzer,frame,spaced/cluster/frame.c)
