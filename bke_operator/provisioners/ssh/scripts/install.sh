# shellcheck shell=sh
# Installs what is staged. install_files() and import_images() are made of calls to these three.
: "${state:?}" "${keep_swap?}" "${pause_image:?}"

# program DIGEST PATH
program() {
  will_write "$2"
  place_program "$state/stage/$1" "$2"
}

# archive DIGEST FOLDER MEMBER...
archive() {
  sum=$1 target=$2 unpacked=$state/stage/unpacked
  shift 2
  rm -rf "$unpacked"
  mkdir "$unpacked"
  tar -xf "$state/stage/$sum" -C "$unpacked" --no-same-owner -- "$@"
  for member in "$@"; do
    will_write "$target/${member##*/}"
    place_program "$unpacked/$member" "$target/${member##*/}"
  done
  rm -rf "$unpacked"
}

# image DIGEST
image() { ctr -n k8s.io images import "$state/stage/$1" >/dev/null; }

require_ours
# A reset follows a failure, and on a full disk needs room to put files back.
trap '[ $? = 0 ] || rm -rf "$state/stage"' EXIT
set_up_kernel
[ -n "$keep_swap" ] || switch_swap_off
install_files
make_folder /etc/kubernetes/manifests
for unit in containerd kubelet; do
  link=/etc/systemd/system/multi-user.target.wants/$unit.service
  will_write "$link"
  ln -sf "/etc/systemd/system/$unit.service" "$link"
done
note unit containerd
note unit kubelet
systemctl daemon-reload
systemctl restart containerd || fail "containerd does not start: $(journalctl -qu containerd -n 5 -o cat)"
import_images
# Or the kubelet would delete it from a full disk, and an offline host could not pull it again.
ctr -n k8s.io images label "$pause_image" io.cri-containerd.pinned=pinned >/dev/null 2>&1 || true
