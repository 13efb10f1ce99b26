# shellcheck shell=sh
# A worker's way to the API servers: its own proxy, and the names in /etc/hosts.
: "${state:?}"
alias_mark=' # bke-operator alias'

# Prints how they stand, for drift/access.py. Changes nothing.
access_state() {
  echo "access aliases $(sed -n "s/$alias_mark\$//p" /etc/hosts | base64 -w 0)"
  [ ! -L /etc/systemd/system/multi-user.target.wants/bke-api-proxy.service ] || ! systemctl -q is-active bke-api-proxy ||
    echo "access running $(echo yes | base64)"
  # The static Pods of Kubespray, KubeKey and BKE.
  theirs=$(grep -lsE '^\s*(k8s-app: "?kube-(nginx|haproxy)|name: "?nginx-proxy)"?\s*$' /etc/kubernetes/manifests/*)
  echo "access manifests $(echo "$theirs" | base64 -w 0)"
  kubeconfig=$(kubelet_flag kubeconfig | grep . || echo /etc/kubernetes/kubelet.conf)
  echo "access kubeconfig $(echo "$kubeconfig" | base64 -w 0)"
  echo "access server $(sed -n 's|^ *server: *"\?https://\([^" ]*\).*|\1|p' "$kubeconfig" | head -n 1 | base64 -w 0)"
}

# set_aliases LINE...: they come first, and so win. In place, since the file may be a mount.
set_aliases() {
  note appended /etc/hosts
  text=$(for line; do echo "$line$alias_mark"; done && sed "/$alias_mark\$/d" /etc/hosts)
  reason=$(write_error /etc 1)
  [ -z "$reason" ] || fail "cannot write /etc/hosts: $reason."
  printf '%s\n' "$text" >/etc/hosts
}

enable_api_proxy() {
  note restart bke-api-proxy
  enable_unit bke-api-proxy
}

# retire FILE: a reset brings it back.
retire() {
  will_write "$1"
  rm -f "$1"
}

# point_at KUBECONFIG SERVER
point_at() { sed -i --follow-symlinks "s|^\\( *server:\\).*|\\1 https://$2|" "$1"; }

# await_port PORT: kubeadm sleeps for five seconds if its first try fails.
await_port() {
  for _ in $(seq 300); do
    ! grep -q ":$(printf %04X "$1") [0-9A-F:]* 0A " /proc/net/tcp || return 0
    sleep 0.05
  done
  fail "the API proxy has found no API server that is ready: $(cause_in bke-api-proxy)"
}
