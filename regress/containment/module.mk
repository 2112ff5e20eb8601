# The containment harness.  docs/security.md has its variables.

# It runs in any guest's image, so it is static.
$(B)/containment/runner: $(patsubst %.c,$(B)/obj/static/%.o, \
    regress/containment/runner.c $(addprefix common/base/,buf.c log.c text.c util.c))
	@mkdir -p $(@D)
	@echo "  LD $@"
	@$(CC) $(BASE_LDFLAGS) $(LDFLAGS) -static-pie -s -o $@ $^

units: $(B)/containment/runner

containment: root
	@$(DEPS) build run containment
	+@$(SUBMAKE) all images $(B)/containment/runner \
	    $(if $(CONTAINER),$(IMAGES)/containers.erofs)
	@$(HARNESS) regress/containment/containment.py \
	    --json '$(or $(JSON),$(B)/containment.json)' \
	    $(if $(CONFIG),--config '$(CONFIG)') $(if $(SEED),--seed '$(SEED)') \
	    $(if $(ONLY),--only '$(ONLY)') $(if $(REPLAY),--replay '$(REPLAY)') \
	    $(if $(PERCENT),--percent '$(PERCENT)') $(if $(MCP),--mcp) \
	    $(if $(ATTEMPTS),--attempts '$(ATTEMPTS)') \
	    $(if $(JOURNAL),--journal '$(JOURNAL)') $(if $(PART),--part '$(PART)') \
	    $(if $(CONTAINER),--container)

.PHONY: containment
