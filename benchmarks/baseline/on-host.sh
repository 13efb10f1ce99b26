# shellcheck shell=sh
set -eu
fetch() { curl -fsS "http://192.168.200.1:8080/$1"; }
units=/etc/systemd/system

mkdir -p /etc/cni/net.d /etc/containerd /etc/kubernetes/manifests /opt/cni/bin
fetch containerd | tar -x -C /usr/local
fetch cni | tar -x -C /opt/cni/bin
for program in runc kubelet kubeadm; do
  fetch $program >/usr/local/bin/$program
  chmod +x /usr/local/bin/$program
done
fetch config.toml >/etc/containerd/config.toml
fetch containerd.service >$units/containerd.service
fetch kubelet.service >$units/kubelet.service
fetch network.json | sed "s/NUMBER/$(hostname | tr -dc 0-9)/" >/etc/cni/net.d/10-sandbox.conflist
echo net.ipv4.ip_forward=1 >/etc/sysctl.d/kubernetes.conf
sysctl -qp /etc/sysctl.d/kubernetes.conf
systemctl daemon-reload
systemctl -q enable containerd kubelet
systemctl start containerd
for image in pause busybox; do fetch $image | ctr -n k8s.io images import - >/dev/null; done
