ENGINE_PARTS = $(filter-out %/main.c,$(wildcard spaced/engine/*.c))
ENGINE_LIBS = -levent_core -ljansson -lsqlite3 -lyaml -lpcre2-8 -lxxhash

$(call role,engine,spaced/engine/main.c $(ENGINE_PARTS),$(ENGINE_LIBS))
$(call unit,records,$(ENGINE_PARTS),$(ENGINE_LIBS))
$(call fuzzer,sandbox_record,$(ENGINE_PARTS), \
	$(ENGINE_LIBS) -Xlinker --wrap=log_warnx)
$(call fuzzer,url,spaced/engine/url.c)
$(call unit,mask_pattern,spaced/engine/mask_pattern.c,-lpcre2-8)
$(call fuzzer,mask_pattern,spaced/engine/mask_pattern.c,-lpcre2-8)
