# shellcheck shell=sh
# Does the part of `make setup` and `make demo` that needs a network, with Debian 13's own Python,
# apt and debootstrap. /wheels gets what pip needs to install the project again without one.

apt-get update -qq
apt-get install -qq --no-install-recommends make python3

cd /checkout || exit
make setup
.venv/bin/pip download --quiet --dest /wheels hatchling editables
.venv/bin/python - <<'END'
from bke_operator.sandbox import lifecycle, settings
from bke_operator.sandbox.supply.cache import Cache

lifecycle.download(Cache.default(), settings.Settings(real_hosts=True))
END
apt-get clean
