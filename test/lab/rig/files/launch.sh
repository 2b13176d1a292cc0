# Runs as the first process of new mount and PID namespaces, so that nothing of the host outlives it.
set -e
dir=$1 tree=$2
shift 2
mount -t tmpfs tmpfs /run
mount -t overlay overlay -o "lowerdir=$tree,upperdir=$dir/upper,workdir=$dir/work" "$dir/root"
export SYSTEMD_NSPAWN_API_VFS_WRITABLE=network
exec systemd-nspawn --quiet --directory="$dir/root" --machine=host --register=no --keep-unit --settings=no \
  --network-namespace-path=/proc/self/ns/net --resolv-conf=off --timezone=off --link-journal=no --console=read-only \
  --capability=all --drop-capability=CAP_SYS_TIME,CAP_SYS_MODULE --system-call-filter='@keyring bpf' \
  --bind="$dir/var-lib:/var/lib" "$@" /bin/sh -c '
    # On cgroup v1, nspawn mounts the controllers read-only.
    findmnt --noheadings --raw --types cgroup --output TARGET | xargs -r -n 1 mount -o remount,bind,rw
    exec /sbin/init systemd.log_color=0 systemd.mask=sys-kernel-debug.mount systemd.mask=sys-kernel-tracing.mount'
