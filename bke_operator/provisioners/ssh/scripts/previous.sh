# shellcheck shell=sh
# Keeping the files that a change replaces. Each lies beside its place, as .NAME.bke-old, so putting
# it back is a rename, which works on a full disk. previous/files lists them, and previous/new
# those that were not there. previous/values has the sysctls from before, previous/states
# those of states.sh, previous/released the journal's lines that go if the change is kept, and
# previous/journal that file's earlier length.
: "${state:?}"
previous=$state/previous
guard_unit=bke-operator-undo.service
guard_link=/etc/systemd/system/multi-user.target.wants/$guard_unit

# require_room FOLDER...: by trying, since root may use more than df shows.
require_room() {
  for folder; do
    while [ ! -d "$folder/" ]; do folder=${folder%/*}; done
    reason=$(write_error "$folder" 4)
    case $reason in
      '') ;;
      'No space'* | *quota*) fail "there is no room for 1 MiB in $folder: $reason. Free some space." ;;
      *) cannot_change "$folder" "$reason" ;;
    esac
  done
}

# require_changeable FILE...: setting a file's time to what it is fails wherever replacing it would.
require_changeable() {
  for file; do
    [ ! -e "$file" ] || said=$(touch -c -h -r "$file" "$file" 2>&1) || cannot_change "$file" "${said##*: }"
    ! mountpoint -q "$file" || [ -L "$file" ] || fail "$file is a mount point, and cannot be replaced. Unmount it."
  done
  printf '%s\n' "$@" "$state/" | sed -n 's|/[^/]*$||p' | sort -u | while IFS= read -r folder; do
    require_room "$folder"
  done
}

# cannot_change PATH REASON
cannot_change() {
  case $(lsattr -d "$1" 2>/dev/null | cut -d ' ' -f 1) in
    *[ia]*) fail "$1 is immutable or append-only. Run \`chattr -ia $1\` on the host." ;;
    *) fail "$1 cannot be changed: $2. Make it writable." ;;
  esac
}

# Sets $old to the place of a file's copy. The dot, which the second release did not put there,
# hides it from whoever reads all of a folder, as the kubelet does its static Pods.
name_copy() {
  old=$1.bke-old
  [ -e "$old" ] || old=${1%/*}/.${1##*/}.bke-old
}

# keep_previous FILE...: an earlier change that nobody has ended counts as kept, since the worker
# has run with it. Its copies go first, or a failure here would bring them back.
keep_previous() {
  drop_previous
  require_changeable "$@"
  rm -rf "$previous.new"
  mkdir "$previous.new"
  for file; do
    [ -e "$file" ] || continue
    name_copy "$file"
    rm -f "$old"
    # A program is replaced by a rename, but kubeadm writes into the file that is there.
    { [ -x "$file" ] && ln "$file" "$old" 2>/dev/null; } || cp -a "$file" "$old" ||
      { rm -f "$old" && fail "cannot keep a copy of $file."; }
    echo "$file" >>"$previous.new/files"
  done
  wc -l <"$state/journal" >"$previous.new/journal"
  mv "$previous.new" "$previous"
}

# put_back_previous COMMAND...: runs the command afterwards, if there was a change to undo.
put_back_previous() {
  [ -d "$previous" ] || return 0
  put_back_states # a unit can be disabled only while its file is there
  kept_files | while IFS= read -r file; do
    name_copy "$file"
    # The first release kept whole copies below previous/.
    [ ! -e "$previous$file" ] || cp -a --remove-destination "$previous$file" "$old"
    [ ! -e "$old" ] || [ "$old" -ef "$file" ] || mv -f "$old" "$file"
  done
  [ ! -e "$previous/new" ] || while IFS= read -r file; do take_back "$file"; done <"$previous/new"
  rm -f "$previous/released"
  [ ! -e "$previous/values" ] || while read -r path value; do echo "$value" >"$path" || true; done <"$previous/values"
  put_back_states # and enabled only once that is back
  forget_change
  "$@"
}

put_back_states() {
  [ ! -e "$previous/states" ] || tac "$previous/states" | while read -r kind name word; do restore_state "$kind" "$name" "$word"; done
}

journalled_since() { [ ! -e "$previous/journal" ] || tail -n "+$(($(cat "$previous/journal") + 1))" "$state/journal"; }

# take_back FILE: it was not there before the change. A package may have brought it since.
take_back() {
  if journalled_since | grep -qxF "file $1"; then
    undo file "$1"
  elif ! is_below_users_link "$1"; then
    case $1 in "$state"/* | */kubeadm-flags.env) rm -f "$1" ;; *) ! noted file "$1" || rm -f "$1" ;; esac
  fi
}

# Or a reset would one day bring back a copy that has long been out of date.
forget_change() {
  journalled_since | tac | while read -r kind value; do
    case $kind in
      file) ! grep -qsxF "$value" "$previous/files" "$previous/new" || forget file "$value" ;;
      state) forget state "$value" ;;
      setting | module) undo "$kind" "$value" && forget "$kind" "$value" ;;
    esac
  done
}

# The service that would undo an update by itself; see services.sh.
stop_guard() { [ -n "${is_guard:-}" ] || systemctl stop "$guard_unit" 2>/dev/null || true; }

remove_guard() {
  [ -e "/etc/systemd/system/$guard_unit" ] || return 0
  stop_guard
  rm -f "$guard_link" "/etc/systemd/system/$guard_unit"
}

drop_previous() {
  remove_guard
  rm -f "$state/undone"
  kept_files | while IFS= read -r file; do name_copy "$file" && rm -f "$old"; done
  [ ! -e "$previous/released" ] || while read -r kind value; do
    [ "$kind" != module ] || undo module "$value"
    forget "$kind" "$value"
  done <"$previous/released"
  rm -rf "$previous"
}

kept_files() {
  [ ! -e "$previous/files" ] || cat "$previous/files"
  [ ! -d "$previous" ] || find "$previous" -mindepth 2 ! -type d | sed "s|^$previous||"
}
