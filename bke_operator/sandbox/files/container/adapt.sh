# shellcheck shell=sh
# What the image needs to boot as a container.

# The journal stays in memory, and out of the machine's kernel log and audit stream.
rm -rf /var/log/journal
mkdir -p /etc/systemd/journald.conf.d
printf '%s\n' '[Journal]' ReadKMsg=no Audit= RuntimeMaxUse=16M >/etc/systemd/journald.conf.d/sandbox.conf

# Units that would reach for the shared kernel.
for unit in \
  systemd-binfmt.service proc-sys-fs-binfmt_misc.automount proc-sys-fs-binfmt_misc.mount \
  systemd-modules-load.service modprobe@.service systemd-pstore.service \
  systemd-random-seed.service systemd-journald-audit.socket dev-hugepages.mount \
  sys-fs-fuse-connections.mount sys-kernel-config.mount sys-kernel-debug.mount \
  sys-kernel-tracing.mount; do
  ln -sf /dev/null "/etc/systemd/system/$unit"
done

rm -f /usr/sbin/modprobe /usr/sbin/swapon /usr/sbin/swapoff
install -m 755 modprobe.sh /usr/sbin/modprobe
install -m 755 swap.sh /usr/sbin/swapon
install -m 755 swap.sh /usr/sbin/swapoff
install -m 755 boot.sh /usr/sbin/sandbox-boot

install -m 755 regroup.sh /usr/sbin/sandbox-regroup
mkdir -p /usr/lib/systemd/system/containerd.service.d /usr/lib/systemd/system-shutdown
printf '%s\n' '[Service]' ExecStartPre=/usr/sbin/sandbox-regroup >/usr/lib/systemd/system/containerd.service.d/sandbox.conf

# A container cannot start itself again, so it leaves word for sandbox/reboots.py.
# shellcheck disable=SC2016
printf '%s\n' '#!/bin/sh' '[ "$1" != reboot ] || : >/sandbox-reboot' >/usr/lib/systemd/system-shutdown/sandbox
chmod 755 /usr/lib/systemd/system-shutdown/sandbox
