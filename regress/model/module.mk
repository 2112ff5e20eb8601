# The model: the engine, but for these files, in a simulated world.
MODEL_FAKED = core/audit core/db core/mask snapshot/folder cell/gateway \
	cell/helperlog cell/journal cell/template ops/clock
MODEL_WRAPPED = main op_request op_submit op_target op_commit config_parse config_free \
	xcalloc xreallocarray xstrdup xasprintf free json_dumps \
	wall_ms monotonic_ms arc4random_buf space_measure \
	open close fd_close fcntl fstat read socketpair stat mkdir unlink chmod

$(call link,UNITS,unit/model,$(wildcard regress/model/*.c) spaced/engine/main.c \
	$(filter-out $(MODEL_FAKED:%=spaced/engine/%.c),$(ENGINE_PARTS)), \
	-T regress/model/engine.ld $(MODEL_WRAPPED:%=-Xlinker --wrap=%) \
	-ljansson -lyaml -lpcre2-8 -lxxhash -lmd)
