#!/bin/sh
# All the set-up on a fresh Debian or Ubuntu: the missing system packages, then .venv.
# With --vm, also what virtual hosts need, and with --kind, what the tests on kind need.
set -eu
cd "$(dirname "$0")/.."
PATH=$PATH:/usr/sbin:/sbin
python=${PYTHON:-python3}

fail() {
  echo "error: $*" >&2
  exit 1
}

# need PACKAGE TEST...: note PACKAGE as missing unless the test passes.
missing=
need() {
  package=$1
  shift
  "$@" >/dev/null 2>&1 || missing="$missing $package"
}

install_missing() {
  if [ "$(id -u)" = 0 ]; then
    set -- env
  elif command -v sudo >/dev/null; then
    set -- sudo env
  else
    return 1
  fi
  echo "Installing$missing"
  # shellcheck disable=SC2086 # a list of words
  "$@" apt-get update -qq &&
    "$@" DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
}

"$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
  fail "Python 3.11 or later is needed; name one with PYTHON=..."

need python3-venv "$python" -c 'import ensurepip'
need ca-certificates test -s /etc/ssl/certs/ca-certificates.crt
# For the sandbox.
need debian-archive-keyring test -e /usr/share/keyrings/debian-archive-keyring.gpg
need debootstrap command -v debootstrap
need gpgv command -v gpgv
need iproute2 command -v ip
need mount command -v mount
need util-linux command -v nsenter
# For the tests.
need buildah command -v buildah
need git command -v git
need iptables command -v iptables
need openssh-client command -v ssh
need zstd command -v zstd
if [ "${1:-}" = --vm ]; then
  need e2fsprogs command -v debugfs
  need qemu-system-arm command -v qemu-system-aarch64
  need qemu-system-x86 command -v qemu-system-x86_64
elif [ "${1:-}" = --kind ]; then
  need netavark test -x /usr/lib/podman/netavark
  need podman command -v podman
fi

if [ -n "$missing" ] && ! { command -v apt-get >/dev/null && install_missing; }; then
  [ "$(id -u)" != 0 ] || fail "could not install$missing; install them and run this again"
  echo "warning: could not install$missing." >&2
  echo "Test mode works without them. For real hosts, have root install them." >&2
fi

# pip comes last, so without it an earlier run was cut short.
[ -x .venv/bin/pip ] || "$python" -m venv --clear .venv ||
  fail "cannot create .venv; install python3-venv and run this again"
.venv/bin/pip install --quiet --disable-pip-version-check --no-compile -c constraints.txt -e '.[dev]'
# Under PYTHONDONTWRITEBYTECODE each start would compile it all. Unlike pip, this uses every core,
# and passes over the generated API of `kubernetes`, which is large and is not used.
.venv/bin/python -m compileall -qq -j 0 -x '/kubernetes/.*/(api|models)/[^_]' bke_operator .venv/lib
