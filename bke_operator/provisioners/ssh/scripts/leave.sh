# shellcheck shell=sh
# Taking a host out of its cluster, without ever deleting across a mount.
: "${state:?}"

# Deepest first. `rm --one-file-system` is no guard: a bind mount may be the same file system.
mounts_below() {
  real=$(readlink -f "$1") || return 0
  mount_points | sort -r | while read -r point; do
    case $point in "$real"/*) printf '%b\n' "$(printf '%s' "$point" | sed 's/\\\([0-7]\{3\}\)/\\0\1/g')" ;; esac
  done
}

require_no_mounts() {
  left=$(mounts_below "$1" | head -n 3 | tr '\n' ' ')
  [ -z "$left" ] || fail "still mounted: $left- stop what uses it, or unmount it; nothing below it was deleted"
}

# Never lazily or by force: a busy mount is somebody's data.
unmount_below() {
  mounts_below "$1" | while IFS= read -r point; do umount "$point" 2>/dev/null || true; done
  require_no_mounts "$1"
}

remove_tree() {
  ! mountpoint -q "$1" || [ -L "$1" ] || fail "still mounted: $1 - unmount it; nothing below it was deleted"
  [ -L "$1" ] || require_no_mounts "$1"
  rm -rf --one-file-system "$1"
}

# Whether something has been mounted on this folder, or above it, since we saw that it was empty.
is_covered() {
  above=$(readlink -f "$1") || return 1
  while [ -n "$above" ]; do
    if ! noted mount "$above" && mount_points | grep -qxF "$above"; then return 0; fi
    above=${above%/*}
  done
  return 1
}

# By their cgroups, which tell even when the runtime cannot be asked.
require_no_containers() {
  for _ in $(seq 100); do
    grep -qs kubepods /proc/[0-9]*/cgroup || return 0
    sleep 0.1
  done
  left=$(grep -ls kubepods /proc/[0-9]*/cgroup | head -n 5 | cut -d / -f 3 | tr '\n' ' ')
  fail "containers are still running (PIDs ${left% }); is containerd well? Stop them, or reboot the host"
}

tasks() { ! has ctr || ctr -n k8s.io tasks list -q 2>/dev/null || true; }

leave_cluster() {
  [ -e "$state/done/joining" ] || return 0
  rm -f "$state/done/joined"
  systemctl stop kubelet 2>/dev/null || true
  ! systemctl -q is-active kubelet || fail "the kubelet does not stop"

  # kubeadm empties these folders, and goes on when it has failed to unmount something in them.
  for folder in /var/lib/kubelet $(notes kubelet-root 2>/dev/null); do unmount_below "$folder"; done
  require_no_mounts /etc/kubernetes

  systemctl start containerd 2>/dev/null || true # only it can stop the containers
  if has kubeadm && ! is_covered /var/lib/kubelet && ! is_covered /etc/kubernetes; then
    within 180 kubeadm reset phase cleanup-node >/dev/null 2>&1 </dev/null || true
  fi

  # kubeadm turns its failures into warnings, and not every host has it.
  for task in $(tasks); do end_task "$task" & done
  wait
  require_no_containers
  for path in /etc/kubernetes/kubelet.conf /etc/kubernetes/bootstrap-kubelet.conf \
    /etc/kubernetes/kube-proxy.conf /etc/kubernetes/pki/ca.crt /var/lib/kubelet/pki; do
    remove_tree "$path"
  done
  rm -f "$state/done/direct" "$state/done/joining"
}
