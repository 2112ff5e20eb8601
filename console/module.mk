# The web console, bundled from Debian's libraries.  Only its lint needs Node.

NODE_MODULES ?= /usr/share/nodejs
JAVASCRIPT ?= /usr/share/javascript
CONSOLE_DIR = $(B)/share/spaced/console
CONSOLE_SOURCES = $(wildcard console/*.tsx console/*.css console/*/*)
XTERM	= $(if $(wildcard $(NODE_MODULES)/xterm-addon-fit),v5,v3)

# CONSOLE=no is for hosts that lack those libraries.
ifneq ($(CONSOLE),no)
DATA	+= $(addprefix $(CONSOLE_DIR)/,index.html icon.svg console.js console.css)
endif

$(CONSOLE_DIR)/%: console/%
	@install -D -m 644 $< $@

$(CONSOLE_DIR)/console.js $(CONSOLE_DIR)/console.css &: $(CONSOLE_SOURCES)
	@echo "  BUNDLE console"
	@NODE_PATH=$(NODE_MODULES) esbuild console/main.tsx --bundle --minify \
	    --log-level=error --target=es2020 --jsx=automatic --tsconfig=console/bundle.json \
	    --define:process.env.NODE_ENV='"production"' \
	    --alias:emulator=./console/xterm/$(XTERM).js \
	    --alias:chart.js=$(JAVASCRIPT)/chart.js/chart.esm.js \
	    --outfile=$(CONSOLE_DIR)/console.js

CONSOLE_TOOLS = $(B)/console-lint
$(CONSOLE_TOOLS)/installed: console/lint.npm
	@rm -rf $(@D)
	@npm install --silent --ignore-scripts --no-audit --no-fund \
	    --prefix $(@D) $$(cat $<)
	@touch $@

lint-console: $(CONSOLE_TOOLS)/installed
	$(CONSOLE_TOOLS)/node_modules/.bin/tsc --project console
	cd console && $(abspath $(CONSOLE_TOOLS))/node_modules/.bin/biome check \
	    --error-on-warnings $(if $(FIX),--write)
.PHONY: lint-console
