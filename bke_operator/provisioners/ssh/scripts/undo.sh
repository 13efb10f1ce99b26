# shellcheck shell=sh
# Undoing one line of the journal.
: "${state:?}"

# undo KIND VALUE
undo() {
  case $1 in
    file)
      ! is_below_users_link "$2" || return 0
      rm -f "$2.bke-new"
      if [ -e "$state/backup$2" ] || [ -L "$state/backup$2" ]; then
        cp -a --remove-destination "$state/backup$2" "$2"
      else
        rm -f "$2"
      fi
      ;;
    tree) empty_tree "$2" ;; # only a reset comes here
    edited) [ ! -e "$2" ] || sed -i --follow-symlinks 's/^#bke-operator# //' "$2" ;;
    appended) ! grep -sqE ' # bke-operator( alias)?$' "$2" || { rest=$(sed -E '/ # bke-operator( alias)?$/d' "$2") && printf '%s\n' "$rest" >"$2"; } ;;
    sysctl) [ ! -e "$2" ] || echo 0 >"$2" ;;
    setting) [ ! -e "$2" ] || cat "$state/backup$2" >"$2" || true ;; # some can be set only once
    module) modprobe -r "$2" 2>/dev/null || true ;;
    state) echo "$2" | { read -r of name word && restore_state "$of" "$name" "$word"; } ;;
    swap) swapon "$2" 2>/dev/null || true ;;
  esac
}

# forget KIND VALUE: it is as it was before, so whatever happens to it from now on is not ours.
forget() {
  grep -vxF -- "$*" "$state/journal" >"$state/journal.new" || return 0
  mv "$state/journal.new" "$state/journal"
  case $1 in module | state) ;; *) rm -f "$state/backup$2" ;; esac
  above=${2%/*}
  while [ "$1" = file ] && noted folder "$above" && rmdir "$above" 2>/dev/null; do above=${above%/*}; done
}

# One whose file has just been taken away is stopped.
restart_if_running() {
  if [ "$(systemctl show -p LoadState "$1")" = LoadState=not-found ]; then
    systemctl stop "$1" 2>/dev/null || true
  else
    systemctl try-restart "$1" || true
  fi
}
