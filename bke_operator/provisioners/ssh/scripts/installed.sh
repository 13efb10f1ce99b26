# shellcheck shell=sh
# Prints what is left of all that we installed, for drift/installed.py. Changes nothing.
: "${state:?}" "${written:?}" "${manage?}"

installed() {
  noted unit containerd || [ -e "$state/done/joined" ] || return 0
  installed_files
  installed_versions
  if ! is_installed; then
    [ -n "$manage" ] || return 0 # an adopted host has none of the rest from us
    foreign_state
  fi
  for unit in containerd kubelet; do
    [ -L "/etc/systemd/system/multi-user.target.wants/$unit.service" ] || echo "disabled $unit"
  done
  access_state
  kernel_drift
  swap_drift
  noted unit containerd || return 0
  # The first release left the pause image to the first Pod, and noted no versions.
  [ ! -e "$state/versions/kubelet" ] && [ -z "$(ls /var/log/pods)" ] || echo had pause-image
}

installed_files() {
  {
    notes file | grep -E '^/etc/(containerd/|bke-operator/|systemd/system/(containerd|kubelet|bke-api-proxy)\.service($|\.d/..-bke-operator))'
    echo "$state/inherited.json"
    printf '/var/lib/kubelet/%s\n' kubeadm-flags.env config.yaml
  } | while IFS= read -r file; do
    [ ! -f "$file" ] || echo "file $file $(base64 -w 0 "$file")"
    [ ! -f "$written$file" ] || echo "written $file $(base64 -w 0 "$written$file")"
    # A join ends with that file, and a change by removing something from the record's folder.
    [ ! "$file" -nt "$state/done/joined" ] || [ ! "$file" -nt "$state" ] || echo "touched $file"
  done
  for file in /etc/containerd/certs.d/*/* /etc/systemd/system/containerd.service /etc/systemd/system/kubelet.service; do
    [ ! -e "$file" ] || echo "exists $file"
  done
}

# program_versions CONTAINERD RUNC
program_versions() {
  {
    echo "containerd $(within 30 "$1" --version | cut -d ' ' -f 3)"
    echo "runc $(within 30 "$2" --version | sed -n '1s/.* //p')"
    echo "cni $(within 30 /opt/cni/bin/loopback 2>&1 </dev/null | sed -n '1s/.* //p')"
  } | sed -nE 's/^(\w+ v?[0-9]+\.[0-9]+\.[0-9]+).*/version \1/p'
}

# The first release did not note them. What was noted comes last, and wins.
installed_versions() {
  [ -s "$state/versions/containerd" ] && [ -s "$state/versions/runc" ] && [ -s "$state/versions/cni" ] ||
    program_versions /usr/local/bin/containerd /usr/local/bin/runc
  for file in "$state"/versions/*; do
    case $file in *.bke-*) continue ;; esac
    [ -f "$file" ] || continue
    read -r version <"$file" || true
    echo "version ${file##*/} $version"
  done
}
