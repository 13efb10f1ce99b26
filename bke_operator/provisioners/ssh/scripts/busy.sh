# shellcheck shell=sh
# What a reboot would cut off, and whether the host asks for one. Changes nothing.

# Prints a busy= line for each, the most telling first.
busy() (
  set +e
  exec 2>/dev/null
  ! systemctl -q is-active bke-operator-packages || echo 'busy=an installation of packages'
  holder_of dpkg /var/lib/dpkg/lock /var/lib/dpkg/lock-frontend
  holder_of apt /var/cache/apt/archives/lock /var/lib/apt/lists/lock
  holder_of rpm /var/lib/rpm/.rpm.lock /usr/lib/sysimage/rpm/.rpm.lock
  holder_of dnf /run/dnf/rpmtransaction.lock
  # These hold the number of a process, which may have ended long ago and been given to another.
  for file in /var/lib/dnf/rpmdb_lock.pid /var/cache/dnf/*_lock.pid /run/yum.pid; do
    [ -s "$file" ] || continue
    pid=$(tr -cd 0-9 <"$file")
    [ -z "$pid" ] || ! grep -qaE 'dnf|yum|packagekit' "/proc/$pid/cmdline" || echo "busy=dnf (PID $pid)"
  done
  [ -z "$(ls /run/systemd/inhibit)" ] || inhibitors
  true
)

# holder_of NAME FILE...: without taking the lock, which could make a package manager fail.
holder_of() {
  name=$1
  shift
  for file; do
    [ -e "$file" ] || continue
    inode=$(stat -L -c %i "$file") || continue
    sed -nE "s/^[0-9]+: \\w+ +\\w+ +WRITE +(-?[0-9]+) \\w+:\\w+:$inode .*/\\1/p" /proc/locks |
      while read -r pid; do
        # The inode may be another disk's. A lock that belongs to an open file names no process.
        [ "$pid" != -1 ] || pid='[0-9]*'
        # shellcheck disable=SC2231
        for open in /proc/$pid/fd/*; do
          [ ! "$open" -ef "$file" ] || echo "busy=$name (PID $(echo "$open" | cut -d / -f 3))"
        done
      done
  done
}

# One that only delays a shutdown, as the kubelet's does, is no obstacle.
inhibitors() {
  text='"(([^"\\]|\\.)*)"'
  within 20 busctl call org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager ListInhibitors |
    grep -oE "\"[-a-z:]*shutdown[-a-z:]*\" $text $text \"block[-a-z]*\" [0-9]+ [0-9]+" |
    sed -E "s/^\\S+ $text .* ([0-9]+)\$/busy=the shutdown inhibitor of \\1 (PID \\3)/"
}

# Prints yes or no, and nothing where the host has no way to tell.
reboot_required() {
  if [ -e /run/reboot-required ] || [ -e /run/reboot-needed ]; then
    echo yes
  elif has dnf || has needs-restarting; then
    if has dnf; then set -- dnf -C --disablerepo='*' needs-restarting -r; else set -- needs-restarting -r; fi
    case $(within 60 "$@" </dev/null) in
      *'Reboot is required'*) echo yes ;;
      *'Reboot should not be necessary'* | *'Reboot is probably not necessary'*) echo no ;;
    esac
  elif has zypper || grep -qsr reboot-required /etc/kernel/postinst.d /usr/share/update-notifier; then
    echo no # each of these makes one of the two files
  fi
}
