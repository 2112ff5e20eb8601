$(call role,engine,$(wildcard spaced/engine/*.c),\
	-levent_core -ljansson -lsqlite3 -lyaml -lpcre2-8 -lxxhash)
$(call fuzzer,url,spaced/engine/url.c)
