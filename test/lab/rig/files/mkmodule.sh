# Builds the lab's kernel modules from /mnt/module.c, in a tree with the kernel's headers. It runs in a new mount namespace.
set -e
dir=$1 tree=$2 kernel=$3 release=$4
mount --bind "$dir" "$tree/mnt"
mount --bind /dev "$tree/dev"
cp "$dir/module.c" "$dir/lab_base.c"
cp "$dir/module.c" "$dir/lab_hello.c"
cat >"$dir/Kbuild" <<END
obj-m := lab_base.o lab_hello.o
ccflags-y := -g0 -DRELEASE=\"$release\"
CFLAGS_lab_hello.o := -DTOP
END
chroot "$tree" env TMPDIR=/mnt make -C "/usr/src/linux-headers-$kernel" M=/mnt modules
