# The engine's layers, lowest first.
ENGINE_LAYERS = core snapshot cell store sandbox cluster ops
ENGINE_PARTS = $(filter-out %/main.c,$(wildcard spaced/engine/*.c \
	$(ENGINE_LAYERS:%=spaced/engine/%/*.c)))
ENGINE_LIBS = -levent_core -ljansson -lsqlite3 -lyaml -lpcre2-8 -lxxhash -lmd

$(foreach d,spaced/engine regress,$(B)/obj/$d/%.o tidy/$d/%): \
    BASE_CFLAGS += -Ispaced/engine

$(call role,engine,spaced/engine/main.c $(ENGINE_PARTS),$(ENGINE_LIBS))
$(call unit,records,$(ENGINE_PARTS),$(ENGINE_LIBS))
include regress/model/module.mk
$(call fuzzer,sandbox_record,$(ENGINE_PARTS), \
	$(ENGINE_LIBS) -Xlinker --wrap=log_warnx)
$(call fuzzer,transcript,spaced/engine/core/transcript.c \
	spaced/engine/core/value.c,-ljansson -lyaml -lpcre2-8)
$(call fuzzer,reports,$(ENGINE_PARTS),$(ENGINE_LIBS))
$(call fuzzer,url,spaced/engine/core/url.c)
$(call unit,mask_pattern,spaced/engine/core/mask_pattern.c,-lpcre2-8)
$(call fuzzer,mask_pattern,spaced/engine/core/mask_pattern.c,-lpcre2-8)

# Lint has objects of its own, so that it can run beside a build.
lint-layers:
	+@$(SUBMAKE) B=$(B)/lint CFLAGS=-O0 FORTIFY= engine-objects
	$(PYTHON) scripts/layers.py spaced/engine $(B)/lint/obj/spaced/engine \
	    $(ENGINE_LAYERS)
engine-objects: $(call objects,spaced/engine/main.c $(ENGINE_PARTS))
.PHONY: lint-layers engine-objects
