# Makes a virtual machine's disk from a cached tree and the host's own files. It runs in a new mount namespace.
set -e
dir=$1 tree=$2
mkdir "$dir/root" "$dir/work"
# Without volatile, each file that gets a label is synced.
mount -t overlay overlay -o "volatile,lowerdir=$tree,upperdir=$dir/upper,workdir=$dir/work" "$dir/root"
# Labelling here is many times quicker than under emulation.
contexts=/etc/selinux/default/contexts/files/file_contexts
if [ -e "$dir/root$contexts" ]; then
  mount -t proc -o ro proc "$dir/root/proc"
  chroot "$dir/root" /sbin/setfiles -m -F -e /proc "$contexts" /
  umount "$dir/root/proc"
fi
mke2fs -q -t ext4 -E lazy_journal_init -d "$dir/root" "$dir/disk" 10G
