# shellcheck shell=sh
# What the parts of an inspection share. They change nothing, and so can run at the same time.

# together FUNCTION...: runs them at once, and prints their outputs in order.
together() {
  [ $# != 0 ] || return 0
  (shift && together "$@") | {
    said=$("$1" </dev/null)
    printf '%s\n' "$said"
    cat
  }
}

each() { sed "s|^|$1=|"; }

# The folder, or the one that it would be made in.
nearest() {
  while [ ! -d "$1/" ]; do set -- "${1%/*}"; done
  echo "$1"
}

# The parts ask record.sh for these a dozen times.
# shellcheck disable=SC2218
seen_pid=$(kubelet_pid)
kubelet_pid() { echo "$seen_pid"; }
# shellcheck disable=SC2034
seen_words=$(kubelet_words 2>/dev/null)
