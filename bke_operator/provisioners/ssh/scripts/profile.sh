# shellcheck shell=sh
# Bringing about what a profile declares, and undoing it, as part of an update.
: "${state:?}" "${previous:?}"

# place_file PATH MODE BASE64 OWNER VALIDATION: without an owner, it keeps that of the file that it replaces.
place_file() {
  require_no_users_link "$1"
  there=${1%/*}
  while [ ! -d "$there/" ]; do there=${there%/*}; done
  will_write "$1"
  new=${1%/*}/.${1##*/}.bke-new
  rm -f "$new"
  (umask 077 && set -C && printf '%s' "$3" | base64 -d >"$new") || cannot_write "$1"
  (ready_file "$@") || { rm -f "$new" && exit 1; }
  mv -fT "$new" "$1"
  ! has restorecon || restorecon "$1" || true
}

ready_file() {
  case $4 in
    '') [ ! -e "$1" ] || chown -h --reference="$1" "$new" || exit ;;
    *:*) chown -h "$4" "$new" || exit ;;
    *) chown -h "$4:" "$new" || exit ;;
  esac
  # The folders that were made for it belong to its owner too, if they lie in one of theirs.
  made=${1%/*}
  while [ -n "$4" ] && [ "$made" != "$there" ] && [ "$(stat -c %u "$there/")" = "$(stat -c %u "$new")" ]; do
    chown -h --reference="$new" "$made" || exit
    made=${made%/*}
  done
  chmod "$2" "$new" || exit
  [ -z "$5" ] || said=$(within 60 sh -c "$5" sh "$new" </dev/null 2>&1 9>&-) ||
    fail "the new $1 does not pass its validation: $(echo "$said" | tail -n 4)"
}

require_no_users_link() { ! is_below_users_link "$1" || fail "${above:?} is a link that is not root's. Name the real path."; }

remove_file() {
  require_no_users_link "$1"
  will_write "$1"
  rm -f "$1"
}

# keep_state KIND NAME: for a rollback.
keep_state() { echo "$* $(state_of "$@")" >>"$previous/states"; }

noted_state() { notes state | grep -F "$* " | while read -r of name word; do [ "$of $name" != "$*" ] || echo "$word"; done; }

# change_state KIND NAME WORD: what came before it may have brought that about.
change_state() {
  was=$(state_of "$1" "$2")
  case $1,$was in user,[0-9]* | *,"$3") return 0 ;; esac
  keep_state "$1" "$2"
  [ -n "$(noted_state "$1" "$2")" ] || note_anew state "$1" "$2" "$was"
  set_state "$@"
}

# release_state KIND NAME: it has left the profiles.
release_state() {
  was=$(noted_state "$@" | grep .) || return 0
  keep_state "$@"
  case $1,$(state_of "$@") in
    *,"$was") ;;
    version,absent) restore_state "$@" "$was" ;; # no repository may have it
    *) set_state "$@" "$was" ;;
  esac
  echo "state $* $was" >>"$previous/released"
}

# release KIND VALUE: it has left the profiles. A module is unloaded only once the change is kept.
release() {
  noted "$@" || return 0
  [ "$1" != setting ] || [ ! -e "$2" ] || keep_value "$2"
  [ "$1" = module ] || undo "$@"
  echo "$*" >>"$previous/released"
}

keep_value() { echo "$1 $(head -n 1 "$1")" >>"$previous/values"; }

# set_sysctl NAME PATH VALUE
set_sysctl() {
  [ -e "$2" ] || fail "the kernel has no parameter $1. Check its spelling, or add its module to kernelModules."
  keep_value "$2"
  if ! noted setting "$2"; then
    put "$state/backup$2" 600 "$(head -n 1 "$2")
"
    note_anew setting "$2"
  fi
  said=$(echo "$3" | dd of="$2" bs=4096 status=none 2>&1) || fail "the kernel refuses $1 = $3: ${said##*: }."
  put "$state/sysctls/$1" 600 "$3
$(head -n 1 "$2")
"
}

load_module() {
  ! is_loaded "$1" || return 0
  note module "$1"
  modprobe "$1"
}

# apply_script NAME SECONDS CHECK APPLY: what came before it may have made the check pass.
apply_script() {
  ! run_script 30 "$3" /dev/null >/dev/null || return 0
  said=$(run_script "$2" "$4") || fail "script $1 has failed: $(echo "$said" | tail -n 5)"
}

ask_for_reboot() { tee "$previous/reboots" >"$state/reboot-after" </proc/sys/kernel/random/boot_id; }
