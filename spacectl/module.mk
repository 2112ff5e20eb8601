SPACECTL_LIBS = -ljansson -lseccomp -lcap
SPACECTL_PARTS = $(filter-out spacectl/main.c,$(wildcard spacectl/*.c))

$(call program,bin/spacectl,spacectl/main.c $(SPACECTL_PARTS),$(SPACECTL_LIBS))

$(call unit,args,$(SPACECTL_PARTS),$(SPACECTL_LIBS))
$(call unit,suggest,,-ljansson -lyaml -lpcre2-8)
$(call unit,tree)
$(call fuzzer,args,$(SPACECTL_PARTS),$(SPACECTL_LIBS))
$(call fuzzer,answers,$(SPACECTL_PARTS),$(SPACECTL_LIBS))
$(call fuzzer,mcp,$(SPACECTL_PARTS),$(SPACECTL_LIBS))
$(call fuzzer,suggest,,-ljansson -lyaml -lpcre2-8)
$(call fuzzer,tree)
$(call unit,ignore,spacectl/ignore.c)
$(call fuzzer,ignore,spacectl/ignore.c)
