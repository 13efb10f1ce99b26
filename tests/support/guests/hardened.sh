# shellcheck shell=sh
# Adds what sets RHEL apart: firewalld, NetworkManager and SELinux. All three start at boot, and
# SELinux is permissive until the files that each host gets later have their labels.

apt-get update -qq
apt-get install -qq --no-install-recommends \
  auditd firewalld network-manager policycoreutils selinux-policy-default selinux-utils
apt-get clean

# The sandbox's own sshd.
firewall-offline-cmd --add-port=4022/tcp
echo '(portcon tcp 4022 (system_u object_r ssh_port_t ((s0) (s0))))' >sandbox.cil
# Debian's policy drops firewalld's answers to firewall-cmd, both root's and that of its own unit.
printf '(allow firewalld_t %s (dbus (send_msg)))\n' unconfined_t initrc_t >>sandbox.cil
semodule --noreload --install sandbox.cil

setfiles -m -F -e /proc /etc/selinux/default/contexts/files/file_contexts /
