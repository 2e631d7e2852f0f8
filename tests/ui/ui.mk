# The web UI in a real browser. Include from the root.
#
#   make test-ui                       a debug build; needs Node.js 20, and chromium on the PATH
#   make test-ui UI_SCREENSHOTS=DIR    also leaves a picture of each page there
#   make lint-ui

ui_src := src/management/ui
ui_bin := tests/ui/node_modules/.bin
ui_tools := tests/ui/node_modules/.installed
ui_broker := $(or $(INTEROP_BIN),$(or $(CARGO_TARGET_DIR),target)/debug/leveret)

.PHONY: test-ui lint-ui

test-ui: $(ui_tools)
ifndef INTEROP_BIN
	cargo build --bin leveret
endif
	tests/interop/with-broker $(ui_broker) 2 \
	  timeout 300 node --test --test-reporter=spec tests/ui/ui.test.js

# The vendored chart library must be the registry's, byte for byte.
lint-ui: $(ui_tools)
	$(ui_bin)/prettier --print-width 100 --check '$(ui_src)/{,pages/}*.{js,css,html}' 'tests/ui/*.js'
	$(ui_bin)/eslint --max-warnings 0 --config tests/ui/eslint.config.js $(ui_src) tests/ui
	$(ui_bin)/tsc --project tests/ui
	for file in uPlot.iife.min.js uPlot.min.css; do \
	  cmp $(ui_src)/vendor/$$file tests/ui/node_modules/uplot/dist/$$file || exit; \
	done

$(ui_tools): tests/ui/package-lock.json
	cd $(<D) && npm ci --no-audit --no-fund
	@touch $@
