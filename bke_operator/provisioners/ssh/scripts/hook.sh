# shellcheck shell=sh
# Running one of the user's scripts.
: "${state:?}" "${environment?}"

# The variables that hooks and profiles' scripts get. Until a join has named the Node, it is the host's name.
# shellcheck disable=SC2034
set_environment() {
  set -a
  eval "$environment"
  BKE_NODE_NAME=${BKE_NODE_NAME:-$(uname -n | tr '[:upper:]' '[:lower:]')}
  BKE_HOOK=${hook:-Profile} BKE_ARCH=$(host_arch) BKE_OS=$(os_release ID)
  set +a
}

# run_script SECONDS TEXT [LOG]: if it fails, prints the end of its output.
run_script() (
  folder=$(mktemp -d /run/bke-operator-script.XXXXXX) || exit
  trap 'rm -rf "$folder"' EXIT
  printf '%s' "$2" >"$folder/script"
  set_environment
  # Through its interpreter, since the folder may be mounted noexec.
  interpreter=$(sed -n '1s/^#! *//p' "$folder/script")
  status=0 log=${3:-$state/script.log}
  # It gets neither the lock nor our pipe, which a daemon that it starts would keep for ever.
  # shellcheck disable=SC2086
  timeout -k 5 "$1" ${interpreter:-sh} "$folder/script" </dev/null >"$log" 2>&1 8>&- 9>&- ||
    status=$?
  [ "$status" = 0 ] || { tail -c 2000 "$log" && echo; }
  rm -f "$state/script.log"
  case $status in
    0) ;;
    124 | 137) fail "(stopped after $1 s)" ;;
    *) echo "(exit code $status)" && exit "$((status == 75 ? 75 : 1))" ;;
  esac
)

# run_hook ID SECONDS TEXT: with an ID, only until it has succeeded once.
run_hook() {
  require_ours
  [ -z "$1" ] || [ ! -e "$state/done/hook-$1" ] || return 0
  run_script "$2" "$3" || { [ $? = 75 ] && echo not-yet && return 0 || exit 1; }
  [ -z "$1" ] || touch "$state/done/hook-$1"
}
