$(call role,control,$(wildcard spaced/control/*.c),-levent_core)
$(call fuzzer,request,)
