# Runs as the first process of new mount and PID namespaces: a real sshd and sudo, in a root that is thrown away.
set -e
dir=$1 tree=$2 setup=$3
mount -t tmpfs tmpfs "$dir/root"
cd "$dir/root"
mkdir upper work merged
mount -t overlay overlay -o "lowerdir=$tree,upperdir=upper,workdir=work" merged
cd merged
mkdir -p run/sshd lab
mount --bind "$dir" lab
mount -t proc proc proc
for device in null zero urandom; do
  [ -e dev/$device ] || touch dev/$device
  mount --bind /dev/$device dev/$device
done
echo "127.0.0.1 localhost $(hostname)" >etc/hosts
exec chroot . sh -ec "$setup
install -m 644 /lab/authorized_keys /etc/ssh/authorized_keys
exec /usr/sbin/sshd -D -e -f /lab/sshd_config"
