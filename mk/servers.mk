# The servers that scripts/with-servers starts. One that is on PATH is used as it is.

.PHONY: servers

DYNALITE_VERSION := 4.0.0
VALKEY_ON_PATH := $(shell command -v valkey-server || command -v redis-server)

servers: $(if $(VALKEY_ON_PATH),,$(TOOLS)/valkey/bin/valkey-server) $(TOOLS)/dynalite/node_modules/dynalite/index.js

$(TOOLS)/valkey/bin/valkey-server:
	@command -v micromamba >/dev/null || { \
		echo 'The tests need valkey-server or redis-server on PATH, or micromamba to install one.' >&2; exit 1; }
	micromamba create --quiet --yes --prefix $(TOOLS)/valkey --channel conda-forge valkey-server

$(TOOLS)/dynalite/node_modules/dynalite/index.js:
	npm install --prefix $(TOOLS)/dynalite --ignore-scripts --no-audit --no-fund dynalite@$(DYNALITE_VERSION)
