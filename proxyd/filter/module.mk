# The parts of uplink that do no I/O.

FILTER_SRCS = $(wildcard proxyd/filter/*.c)
FILTER_LIBS = -lpcre2-8 -lz -lzstd -lbrotlidec -lcrypto
POSTGRES_SRCS = $(wildcard proxyd/uplink/postgres*.c)

POLICY_LIBS = -lyaml -lpcre2-8

$(call fuzzer,narrowing)
$(call fuzzer,push,proxyd/filter/push.c,$(POLICY_LIBS) -lz)
$(call fuzzer,git_fetch,proxyd/filter/git_fetch.c,$(POLICY_LIBS) -lz)
$(call fuzzer,aws,$(wildcard proxyd/filter/aws*.c),$(POLICY_LIBS) -lcrypto)
$(foreach kind,unit fuzzer, \
	$(call $(kind),egress,,$(POLICY_LIBS)) \
	$(call $(kind),policy,,$(POLICY_LIBS)) \
	$(call $(kind),filter,$(FILTER_SRCS),$(POLICY_LIBS) $(FILTER_LIBS)) \
	$(call $(kind),inject,$(FILTER_SRCS),$(POLICY_LIBS) $(FILTER_LIBS)) \
	$(call $(kind),range,proxyd/filter/range.c) \
	$(call $(kind),postgres,$(POSTGRES_SRCS),-lcrypto))
