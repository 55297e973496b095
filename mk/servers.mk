# The servers that scripts/with-servers starts. A Valkey that is on PATH is used as it is.

.PHONY: servers

DYNALITE_VERSION := 4.0.0
VALKEY_ON_PATH := $(shell command -v valkey-server)

servers: $(if $(VALKEY_ON_PATH),,$(TOOLS)/valkey/bin/valkey-server) $(TOOLS)/dynalite/node_modules/dynalite/index.js
servers: $(TOOLS)/redis6/bin/redis-server

define from_conda_forge
	@command -v micromamba >/dev/null || { echo 'The tests need micromamba, to install $(1).' >&2; exit 1; }
	micromamba create --quiet --yes --prefix $(patsubst %/bin,%,$(@D)) --channel conda-forge $(1)
endef

$(TOOLS)/valkey/bin/valkey-server:
	$(call from_conda_forge,valkey-server)

$(TOOLS)/redis6/bin/redis-server:
	$(call from_conda_forge,redis-server=6.2)

$(TOOLS)/dynalite/node_modules/dynalite/index.js:
	npm install --prefix $(TOOLS)/dynalite --ignore-scripts --no-audit --no-fund dynalite@$(DYNALITE_VERSION)
