$(call role,audit,$(wildcard spaced/audit/*.c),-levent_core -ljansson -lmd)
