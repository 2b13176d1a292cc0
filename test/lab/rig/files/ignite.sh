#!/bin/sh
# The first process. It does what the initramfs of a host such as Flatcar does: Ignition once, and a read-only /usr.
set -e
export PATH=/usr/local/sbin:/usr/sbin:/usr/bin
mount -t proc proc /proc
mount -t tmpfs -o mode=755 tmpfs /run
mount --bind -o ro /usr /usr
if [ -e /boot/config.ign ]; then
  mount --rbind / /mnt
  for stage in fetch-offline files; do
    IGNITION_CONFIG_FILE=/boot/config.ign /usr/lib/dracut/modules.d/30ignition/ignition -platform file -root /mnt -stage $stage -log-to-stdout
  done
  umount --recursive /mnt
  rm /boot/config.ign
fi
exec /sbin/init
