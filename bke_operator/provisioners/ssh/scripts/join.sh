# shellcheck shell=sh
# The real kubeadm join. Its kubeconfig holds the token, and so is never written to a disk.
: "${bootstrap:?}" "${config:?}" "${kubeconfig:?}" "${discovery:?}" "${client_ca?}" "${ca:?}"
begin_join

file=/run/bke-operator-join.yaml
trap 'rm -f "$file" "$discovery" "$bootstrap"' EXIT
(umask 077 && printf '%s' "$config" >"$file" && printf '%s' "$kubeconfig" >"$discovery")
# One that the admin has put there may hold further CAs.
[ -z "$client_ca" ] || { [ -e "$client_ca" ] && ! noted file "$client_ca"; } || write_file "$client_ca" 644 "$ca"
unset HTTP_PROXY HTTPS_PROXY http_proxy https_proxy
# After a reboot it has been failing for want of a configuration, which must not count.
kubelet_keeps_running || { systemctl stop kubelet && systemctl reset-failed kubelet; } || true
# kubeadm gives the kubelet minutes. A slow one needs them, and one that keeps exiting does not.
watched kubelet_keeps_running kubeadm join --config "$file" || fail "kubelet: $(cause_in kubelet)"
# Where kubeadm has waited itself, it has removed that file.
[ ! -e "$bootstrap" ] || await_certificate
end_join
