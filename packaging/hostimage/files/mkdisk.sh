# Makes $dir/disk.img from a cached tree, which stays as it is, and the files in $dir/files.tar and $dir/grub.cfg.
# It runs in a new mount namespace.
set -eu
umask 022
dir=$1 tree=$2 efi=$3 label=$4 omit=$5
cd "$dir"
mkdir upper work root
mount -t overlay overlay -o "volatile,lowerdir=$tree,upperdir=upper,workdir=work" root

# What tells one installation from another, or belongs to the machine that built it.
(cd root && rm -rf etc/ssh/ssh_host_* etc/hostname etc/resolv.conf var/lib/dbus/machine-id var/lib/systemd/random-seed)
(cd root && for path in $omit; do rm -rf "./$path"; done)
find root/dev root/run root/tmp -mindepth 1 -delete
find root/var/cache root/var/log -type f -delete
tar -C root -xf files.tar --keep-directory-symlink --no-overwrite-dir

# Sizes are in MiB. The first boot grows the root, so it needs little room until then.
esp=64
size=$(($(du -sm root | cut -f1) * 11 / 10 + 192))
truncate -s $((1 + esp + size + 1))M disk.img
printf 'start=1MiB, size=%dMiB, type=uefi, name=ESP\nsize=%dMiB, type=linux, name=root\n' $esp $size | sfdisk -q --label gpt disk.img

mkfs.vfat -F 32 -s 1 -n ESP --offset 2048 disk.img $((esp * 1024))
fat=disk.img@@1M
mmd -i $fat ::EFI ::EFI/BOOT ::EFI/debian
mcopy -i $fat "root/usr/lib/shim/shim$efi.efi.signed" "::EFI/BOOT/BOOT$(echo "$efi" | tr a-z A-Z).EFI"
mcopy -i $fat root/usr/lib/grub/*-efi-signed/"grub$efi.efi.signed" "::EFI/BOOT/grub$efi.efi"
mcopy -i $fat grub.cfg ::EFI/debian/grub.cfg

# The journal cannot grow with the file system, so it is made for a large one.
mke2fs -q -t ext4 -T default -L "$label" -J size=64 -E offset=$(((1 + esp) << 20)) -d root disk.img ${size}M
