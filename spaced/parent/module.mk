$(call program,sbin/spaced,$(wildcard spaced/parent/*.c),-levent_core -lyaml -lpcre2-8 -lseccomp)
