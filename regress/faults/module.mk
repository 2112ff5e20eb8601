# Faults against a model.  docs/development.md has its variables.

faults: root $(if $(filter 3,$(NODES)),seaweedfs)
	@$(DEPS) build run faults $(if $(filter 3,$(NODES)),cluster)
	+@$(SUBMAKE) all images
	@$(HARNESS) regress/faults/faults.py --only "$(ONLY)" \
	    --json '$(or $(JSON),$(B)/faults.json)' \
	    $(if $(FAULTS),--faults '$(FAULTS)') $(if $(SEED),--seed '$(SEED)') \
	    $(if $(FOLDER),--folder '$(FOLDER)') \
	    $(if $(NODES),--nodes '$(NODES)') $(if $(REPLAY),--replay '$(REPLAY)')

.PHONY: faults
