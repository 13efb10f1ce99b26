# shellcheck shell=sh
# Makes /arm64, this system again from Debian's arm64 packages, and unpacks a worker's programs
# into /export. The packages' own scripts would take long under emulation, so /etc, /var and the
# alternatives are those that the same scripts made here.
root=/arm64

mkdir -p lists/partial system/partial
: >status
foreign() {
  apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=root \
    -o Dir::State::status="$PWD/status" -o Dir::State::lists="$PWD/lists" "$@"
}
foreign update --error-on=any
# shellcheck disable=SC2046 # a list of words
foreign -o Dir::Cache::archives="$PWD/system" install --download-only --no-install-recommends \
  $(dpkg-query --show --showformat='${Package}\n' | sed 's/amd64$/arm64/')
foreign download busybox-static containerd containernetworking-plugins runc

mkdir -p $root/usr/bin $root/usr/sbin $root/usr/lib /export
for archive in system/*.deb; do
  dpkg-deb --fsys-tarfile "$archive" | tar -x --keep-directory-symlink -C $root
done
for archive in ./*.deb; do
  name=$(dpkg-deb --field "$archive" Package)
  dpkg-deb --extract "$archive" "/export/$name"
  dpkg-deb --field "$archive" Version | sed 's/^.*://; s/[^0-9.].*//; s/^/v/' >"/export/$name/version"
done

tar -c -C / --exclude=var/tmp/guest --exclude=etc/ld.so.cache etc var | tar -x -C $root
find /usr/bin /usr/sbin -lname '/etc/alternatives/*' -exec cp --archive --parents {} $root \;
echo 'nameserver 192.168.200.1' >$root/etc/resolv.conf

release=$(ls $root/usr/lib/modules)
depmod --basedir $root "$release"
ln -s "boot/vmlinuz-$release" $root/vmlinuz

# An initial RAM disk that does nothing but mount the real one.
mkdir -p initrd/dev initrd/root
cp /export/busybox-static/usr/bin/busybox initrd
{
  echo '#!/busybox sh'
  modprobe --dirname $root --set-version "$release" --show-depends --all virtio_pci virtio_blk ext4 |
    while read -r action module _; do
      [ "$action" = insmod ] || continue
      name=$(basename "$module" .xz)
      [ ! -e "initrd/$name" ] || continue
      zstd --decompress --quiet --stdout "$module" >"initrd/$name"
      echo "/busybox insmod /$name"
    done
  echo '/busybox mount -t devtmpfs dev /dev'
  echo '/busybox mount -t ext4 /dev/vda /root'
  echo 'exec /busybox switch_root /root /sbin/init'
} >initrd/init
chmod +x initrd/init
(cd initrd && find . | cpio --quiet --create --format=newc) >$root/initrd.img
