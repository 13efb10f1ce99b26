# shellcheck shell=sh
# The record on the host, format 1:
#   owner     "1 OWNER-ID NAMESPACE/NAME", the marker without which nothing is changed
#   journal   a "KIND VALUE" line for each change, written before it is made; see undo.sh
#   backup/   files that we replaced
#   stage/    uploaded images, and the programs of an upgrade; it may be emptied between attempts
#   done/     an empty file for each stage reached and each hook that has succeeded
#   versions/ a file for each program, with the version that was installed
#   previous/ which files a change that is under way has replaced; see previous.sh
#   undone    the host has undone its last update by itself; see services.sh
#   written/  below it, each settings file with only our part, which tells what others have edited
#   replaced/ below it, a copy of each edited file that a change has replaced
#   profiles.json   what its profiles have declared; see drift/profiles.py
#   sysctls/        for each sysctl of a profile, its value as given and as the kernel spells it
#   reboot-after    the boot in which a profile was applied that needs a reboot
#   inherited.json  the settings that it had before it was taken over; see drift/takeover.py
#   packages.*      the package manager's last run; see packages.sh
: "${owner:?}"
state=/var/lib/bke-operator
written=$state/written
newline='
'

fail() {
  echo "$*"
  exit 1
}

refuse() {
  echo "$*"
  exit 77
}

# write_error FOLDER BLOCKS: by trying, the system's reason why 256 KiB blocks do not fit in, if any.
write_error() {
  said=$(dd if=/dev/zero of="$1/.bke-room" bs=256K count="$2" status=none 2>&1) || echo "${said##*: }"
  rm -f "$1/.bke-room" 2>/dev/null || true
}

# A shell's own printf says no more than "I/O error".
cannot_write() {
  reason=$(write_error "${1%/*}" 1)
  fail "cannot write $1${reason:+: $reason}."
}

marked_for() { [ ! -f "$state/owner" ] || cut -d ' ' -f 2 "$state/owner"; }

is_control_plane() {
  for part in kube-apiserver kube-controller-manager kube-scheduler etcd; do
    [ ! -e "/etc/kubernetes/manifests/$part.yaml" ] || return 0
  done
  return 1
}

require_ours() {
  ! is_control_plane || refuse "it is a control-plane host."
  [ "$(marked_for)" = "$owner" ] || refuse "it does not have this BKENode's marker."
  [ "$(cut -d ' ' -f 1 "$state/owner")" = 1 ] || refuse "its record is from a later release."
}

# Whether containerd and the kubelet are ours, by a join or a take-over.
is_installed() { [ -e "$state/inherited.json" ] || noted unit containerd; }

noted() { grep -qxF -- "$*" "$state/journal"; }

note() {
  noted "$@" || note_anew "$@"
}

note_anew() {
  ! printf '%s\n' "$*" >>"$state/journal" || return 0
  # Half a line would name another path.
  [ -z "$(tail -c 1 "$state/journal")" ] ||
    truncate -s "-$(tail -n 1 "$state/journal" | wc -c)" "$state/journal"
  cannot_write "$state/journal"
}

notes() { sed -n "s/^$1 //p" "$state/journal"; }

mount_points() { cut -d ' ' -f 5 /proc/self/mountinfo; }

# Through such a link, a user could have root write or delete any file of that name. It sets $above.
is_below_users_link() {
  above=${1%/*}
  while [ -n "$above" ]; do
    [ ! -L "$above" ] || [ "$(stat -c %u "$above")" = 0 ] || return 0
    above=${above%/*}
  done
  return 1
}

make_folder() {
  [ ! -d "$1/" ] || return 0 # the parent of /name is empty
  make_folder "${1%/*}"
  note folder "$1"
  mkdir "$1"
}

# Whatever comes into this folder from now on belongs to the worker, and goes with it.
watch_folder() {
  ! noted tree "$1" || return 0
  folder=$1
  while [ -n "$folder" ] && [ ! -d "$folder" ]; do
    missing="$folder ${missing:-}"
    folder=${folder%/*}
  done
  for folder in ${missing:-}; do note folder "$folder"; done
  missing=
  for entry in "$1"/* "$1"/.[!.]*; do
    if [ -e "$entry" ] || [ -L "$entry" ]; then note keep "$entry"; fi
  done
  note_anew tree "$1"
}

# Call before writing to a path.
will_write() {
  make_folder "${1%/*}"
  noted file "$1" || will_write_anew "$1"
}

will_write_anew() {
  if [ -e "$1" ] || [ -L "$1" ]; then
    mkdir -p "$state/backup${1%/*}"
    cp -a "$1" "$state/backup$1"
  fi
  note_anew file "$1"
}

# write_file PATH MODE TEXT
write_file() {
  will_write "$1"
  put "$@"
}

# put PATH MODE TEXT: in a folder that a reset empties, so that it needs no journal.
put() {
  [ -d "${1%/*}" ] || mkdir -p "${1%/*}"
  (umask 077 && printf '%s' "$3" >"$1.bke-new") || cannot_write "$1"
  chmod "$2" "$1.bke-new"
  mv -f "$1.bke-new" "$1"
}

# keep_edited PATH...: before they are replaced. The same content is kept only once.
keep_edited() {
  for edited; do
    [ -e "$edited" ] || continue
    digest=$(sha256sum <"$edited")
    [ ! -f "$written$edited" ] || [ "$digest" != "$(sha256sum <"$written$edited")" ] || continue
    mkdir -p "$state/replaced${edited%/*}"
    cp -a --remove-destination "$edited" "$state/replaced$edited.$(echo "$digest" | cut -c 1-8)"
  done
}

enable_unit() {
  link=/etc/systemd/system/multi-user.target.wants/$1.service
  will_write "$link"
  ln -sf "/etc/systemd/system/$1.service" "$link"
}

enable_units() { for unit in containerd kubelet; do enable_unit "$unit"; done; }

# append_line PATH TEXT: in place, since the file may be a mount, and others edit it too.
append_line() {
  note appended "$1"
  [ -z "$(tail -c 1 "$1")" ] || echo >>"$1"
  printf '%s # bke-operator\n' "$2" >>"$1"
}

main_pid() { systemctl show -p MainPID "$1" 2>/dev/null | cut -d = -f 2 | grep . || echo 0; }

kubelet_pid() { main_pid kubelet; }

kubelet_words() {
  pid=$(kubelet_pid)
  [ "$pid" = 0 ] || tr '\0=' '\n' <"/proc/$pid/cmdline" || true
}

# Prints its value, the last if it is given twice. An inspection has read the words once for all.
kubelet_flag() {
  flag_words=${seen_words-$(kubelet_words)}
  case $flag_words in *"$newline--$1$newline"*) ;; *) return 0 ;; esac
  flag_words=${flag_words##*"$newline--$1$newline"}
  printf '%s\n' "${flag_words%%"$newline"*}"
}

kubelet_path() {
  readlink -f "$(systemctl show -p ExecStart --value kubelet | sed -n 's/.*path=\([^ ]*\).*/\1/p')"
}

is_packaged() { dpkg-query -S "$1" >/dev/null 2>&1 || rpm -qf "$1" >/dev/null 2>&1; }

os_release() { sed -n "s/^$1=//p" /etc/os-release | tr -d "\"'"; }

host_arch() { uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/'; }
