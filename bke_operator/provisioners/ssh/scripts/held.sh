# shellcheck shell=sh
# Prints "held KIND NAME VALUE" for what a profile declares and the host has, for
# drift/profiles.py. see_declared() is made of calls to the functions below. Changes nothing.
: "${state:?}" "${owner:?}"

held() {
  [ "$(marked_for)" = "$owner" ] || return 0 # a check is the user's code, and runs only on our hosts
  echo "held boot id $(boot_id)"
  [ ! -f "$state/reboot-after" ] || echo "held boot before-reboot $(cat "$state/reboot-after")"
  [ ! -f "$state/profiles.json" ] || echo "held record json $(base64 -w 0 "$state/profiles.json")"
  see_declared
}

see_file() {
  folder=${1%/*}
  if cd -P "$folder/" 2>/dev/null; then place=$PWD && cd / || return; else place=$(readlink -m "$folder"); fi
  echo "held place $1 $place"
  if [ -f "$1" ]; then
    stat -L --printf "held owner %n %U %u %G %g\nheld file %n %a " "$1"
    digest=$(exec sha256sum <"$1") || true
    echo "${digest%% *}"
  elif [ -L "$1" ] && [ "$(readlink "$1")" = /dev/null ]; then
    echo "held file $1 masked"
  elif [ -e "$1" ]; then
    echo "held file $1 other"
  elif [ -L "$1" ]; then
    echo "held file $1 dangling"
  fi
}

# For a plan. A large file is left out.
show_files() { for file; do [ ! -f "$file" ] || [ "$(stat -Lc %s "$file")" -gt 65536 ] || echo "content $file $(base64 -w 0 "$file")"; done; }

# see_state KIND NAME
see_state() { echo "held $* $(state_of "$@")"; }

see_host() {
  printf 'held host %s\n' "os $(os_release ID)" "osVersion $(os_release VERSION_ID)" "arch $(host_arch)" "hostname $(uname -n)" \
    "cpus $(getconf _NPROCESSORS_CONF)"
}

# see_sysctl NAME PATH. The kernel gives a value only to a reader that takes it all at once.
# If it is what the kernel has made of ours, as by sorting a list, ours is printed.
see_sysctl() {
  [ ! -s /etc/sysctl.conf ] || grep -E "^$(setting "$1")" /etc/sysctl.conf | sed "s|^[^=]*=|held override $1 |"
  [ -e "$2" ] || return 0
  value=$(head -n 1 "$2") given='' made=''
  [ ! -f "$state/sysctls/$1" ] || { IFS= read -r given && IFS= read -r made; } <"$state/sysctls/$1"
  [ -z "$given" ] || [ "$value" != "$made" ] || value=$given
  echo "held sysctl $1 $value"
}

see_module() { ! is_loaded "$1" || echo "held module $1"; }

see_packages() { installed_among "$@" | sed 's/^/held package /'; }

# see_script NAME CHECK
see_script() { ! run_script 30 "$2" /dev/null >/dev/null || echo "held script $1"; }
