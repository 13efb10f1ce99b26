#!/bin/sh
# Turns a fresh debootstrap into the hosts' image. Runs once, in a chroot.
set -eu
export PATH=/usr/sbin:/usr/bin LC_ALL=C
umask 022
cd "$(dirname "$0")"

# Each host gets an identity of its own when it is installed.
rm -f /etc/ssh/ssh_host_* /etc/machine-id /var/lib/dbus/machine-id /etc/hostname /etc/resolv.conf
echo 'nameserver 192.168.200.1' >/etc/resolv.conf
echo root:sandbox | chpasswd
printf '%s\n' 'PermitRootLogin yes' 'PasswordAuthentication yes' >/etc/ssh/sshd_config.d/sandbox.conf

# The journal stays in memory, and out of the machine's kernel log and audit stream.
rm -rf /var/log/journal
mkdir -p /etc/systemd/journald.conf.d /etc/systemd/system.conf.d /var/cache/apt /var/lib/apt/lists
printf '%s\n' '[Journal]' ReadKMsg=no Audit= RuntimeMaxUse=16M >/etc/systemd/journald.conf.d/sandbox.conf
printf '%s\n' '[Manager]' DefaultTimeoutStopSec=10s >/etc/systemd/system.conf.d/sandbox.conf

# Units that would reach for the shared kernel, a console or the internet.
for unit in \
  systemd-binfmt.service proc-sys-fs-binfmt_misc.automount proc-sys-fs-binfmt_misc.mount \
  systemd-modules-load.service modprobe@.service systemd-pstore.service \
  systemd-random-seed.service systemd-journald-audit.socket dev-hugepages.mount \
  sys-fs-fuse-connections.mount sys-kernel-config.mount sys-kernel-debug.mount \
  sys-kernel-tracing.mount getty.target console-getty.service apt-daily.timer \
  apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer e2scrub_reap.service fstrim.timer; do
  ln -sf /dev/null "/etc/systemd/system/$unit"
done

rm -f /usr/sbin/modprobe /usr/sbin/swapon /usr/sbin/swapoff
install -m 755 modprobe.sh /usr/sbin/modprobe
install -m 755 swap.sh /usr/sbin/swapon
install -m 755 swap.sh /usr/sbin/swapoff
install -m 755 boot.sh /usr/sbin/sandbox-boot
