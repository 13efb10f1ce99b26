# shellcheck shell=sh
# Undoes the journal. The marker goes last, so that an interrupted reset is taken up again.
: "${state:?}" "${owner:?}"
[ "$(marked_for)" = "$owner" ] || exit 0
require_ours

# Only links that came after the join and that a network plugin names so: the admin may have
# added a bond or a VPN since, and the host may hang on it.
remove_links() {
  noted links listed || return 0
  bridges=$(cat /etc/cni/net.d/* 2>/dev/null | grep -oE '"bridge" *: *"[^"]+"' | cut -d '"' -f 4)
  for link in /sys/class/net/*; do
    link=${link##*/}
    ! noted link "$link" || continue
    case $link in
      cni* | flannel* | cali* | *.calico | cilium_* | lxc_health | kube-* | weave | nodelocaldns | antrea-*) ;;
      *) if ! echo "$bridges" | grep -qxF "$link" || [ -n "$(ls "/sys/class/net/$link/brif")" ]; then continue; fi ;;
    esac
    ip link delete "$link" 2>/dev/null || true
  done
}

empty_tree() {
  ! is_covered "$1" || return 0
  for entry in "$1"/* "$1"/.[!.]*; do
    noted keep "$entry" || remove_tree "$entry"
  done
}

leave_cluster
if noted unit containerd; then
  systemctl stop kubelet containerd 2>/dev/null || true
  systemctl stop kubepods.slice 2>/dev/null || true # the kubelet made it, and leaves it behind
  systemctl reset-failed kubelet containerd 2>/dev/null || true
  noted keep /run/containerd/containerd.sock || unmount_below /run/containerd
  for namespace in /run/netns/cni-*; do ip netns delete "${namespace##*/}" 2>/dev/null || true; done
elif ! noted links listed; then # adopted: the programs are not ours, but must not come back
  systemctl -q disable kubelet 2>/dev/null || true
fi
remove_links
drop_previous
tac "$state/journal" | while read -r kind value; do undo "$kind" "$value"; done
notes folder | sort -r | while read -r folder; do rmdir "$folder" 2>/dev/null || true; done
systemctl daemon-reload
for unit in $(notes restart); do restart_if_running "$unit"; done

require_no_mounts "$state"
: >"$state/journal" # before the backups go, or a repeat would take the host's own files for ours
rm -rf "$state/backup" "$state/stage" "$state/previous" "$state/done" /run/bke-operator-apt.preferences
rm -rf "$state"
