$(call role,audit,$(wildcard spaced/audit/*.c),-levent_core -ljansson -lcrypto)
$(call fuzzer,audit_line,$(addprefix spaced/audit/,head.c line.c verify.c),-ljansson -lcrypto)
