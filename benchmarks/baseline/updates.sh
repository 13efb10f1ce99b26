#!/bin/sh
# Installs five packages, and makes their next versions all that apt knows of.
set -eu
mkdir -p /srv/updates /tmp/package/DEBIAN /tmp/package/usr/share
cd /srv/updates
for version in 1 2; do
  for name in bench-1 bench-2 bench-3 bench-4 bench-5; do
    rm -f /tmp/package/usr/share/*
    echo "$version" >"/tmp/package/usr/share/$name"
    fields="Package: $name
Version: $version
Architecture: all
Maintainer: benchmarks
Description: a package to update"
    echo "$fields" >/tmp/package/DEBIAN/control
    dpkg-deb -Znone -b /tmp/package "$name.deb" >/dev/null
    [ "$version" = 1 ] || printf '%s\nFilename: ./%s\nSize: %s\nSHA256: %s\n\n' "$fields" "$name.deb" \
      "$(stat -c %s "$name.deb")" "$(sha256sum <"$name.deb" | cut -c 1-64)" >>Packages
  done
  [ "$version" = 2 ] || dpkg -i ./*.deb >/dev/null
done
rm -f /etc/apt/sources.list.d/*
echo 'deb [trusted=yes] file:/srv/updates ./' >/etc/apt/sources.list
