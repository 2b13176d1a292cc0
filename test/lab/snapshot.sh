# Prints the state of a host, one fact a line.
set -e
kind() {
  name=$1
  shift
  lines=$("$@")
  printf '%s\n' "$lines" | sed "s|^|$name: |"
}

files() {
  # Left out: logs, and systemd's own notes on units, which the list of units covers.
  find / /var/lib /run /tmp /sys/fs/bpf -xdev -ignore_readdir_race \( \
    -path /var/log -o -path /run/log -o -path /run/systemd/journal -o -path /run/systemd/units -o -path /run/udev \
    -o -path /run/agetty.reload -o -path /var/lib/systemd -o -path '*/systemd-private-*' -o -path /proc -o -path /dev \) -prune \
    -o -type f ! -path '/run/*' -printf '%p %M %U:%G %s %T@\n' -o -printf '%p %M %U:%G %l\n' | sort -u
}

units() {
  systemctl list-unit-files --no-legend | awk '{print $1, $2}'
  systemctl list-units --no-legend --plain --type=service,mount,scope,slice --state=active,failed,activating,deactivating |
    awk '{print $1, $2, $3}'
  systemctl list-units --no-legend --plain --all 'berth*'
}

sysctls() {
  # A container host shares all but its network with the machine that runs the tests, and cannot change it.
  pattern=.
  if systemd-detect-virt --quiet --container; then pattern='^net\.'; fi
  sysctl --all --pattern "$pattern" 2>/dev/null | grep -Ev \
    '^(fs\.(dentry-state|file-nr|inode-|aio-nr|quota)|kernel\.(random|ns_last_pid|pty\.nr|perf_event_max|tainted|sched_domain)|vm\.(user|admin)_reserve|net\.netfilter\.nf_conntrack_count)'
}

cgroups() {
  # systemd gives a unit its group in a hierarchy of version 1 only while it or a sibling needs that controller.
  find /sys/fs/cgroup -ignore_readdir_race -type d | grep -Ev \
    '^/sys/fs/cgroup/(cpu|cpuacct|cpu,cpuacct|blkio|memory|devices|pids)(/(system|user).slice(/[^/]+\.(service|mount|socket|slice))*|/[^/]+\.mount|/init.scope)$' || true
  find /sys/fs/cgroup -ignore_readdir_race -type d -name 'berth*'
}

systemctl is-system-running --wait >/dev/null || true
# Just after a boot, the uplink's IPv6 address is still being checked for duplicates, and has no route yet.
uplink=$(ip -oneline route show default | awk '{print $5; exit}')
while [ -n "$uplink" ] && ip -6 address show dev "$uplink" tentative | grep -q .; do sleep 0.1; done
# Reading the sysctls would set off this automount, halfway through the first snapshot.
ls /proc/sys/fs/binfmt_misc >/dev/null 2>&1 || true
kind file files
kind unit units
# An automount's options, and sizes that follow the memory, are new at each boot.
kind mount sh -c "findmnt --raw --noheadings --output TARGET,SOURCE,FSTYPE,OPTIONS | sed -E '/ autofs /s/ [^ ]*$//; s/,(size|nr_inodes)=[0-9k]+//g'"
kind link ip -oneline link
kind address sh -c 'ip -brief address'
kind route ip -4 route show table all
kind route6 ip -6 route show table all
kind rule ip -4 rule
kind rule6 ip -6 rule
# Each rule is printed with its table, chain and place.
kind nft sh -c "nft --stateless list ruleset | awk '\$1 == \"table\" {t = \$2 \" \" \$3; c = \"\"; n = 0} \$1 == \"chain\" {c = \$2; n = 0} NF && \$1 != \"}\" {\$1 = \$1; print t, c, n++, \$0}'"
kind sysctl sysctls
kind cgroup cgroups
