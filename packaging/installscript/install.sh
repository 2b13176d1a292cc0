#!/bin/sh
# Fetches Berth's agent, installs the packages that it needs, and runs `berth join` with these arguments:
#
#   sh install.sh URL --token TOKEN --ca-hash sha256:HASH [FLAG...]
#
# The agent comes from the controller at URL, unless the host has it or one of these variables says otherwise:
#
#   BERTH_AGENT_VERSION    the release to install
#   BERTH_AGENT_BASE_URL   a mirror of the releases
#   BERTH_AGENT_URL        the address of one archive
#   BERTH_AGENT_SHA256     the checksum of that archive, which plain HTTP needs
#
# Status 75 means that trying again later may be enough.

# The shell reads to the closing brace before it runs anything, so a part of this file does nothing.
{
set -eu
umask 022
export LC_ALL=C PATH="$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/sbin:/opt/bin"

say() { printf 'berth: %s\n' "$*" >&2; }
later() { say "$@"; exit 75; }
# At first boot, descriptor 3 also reaches the console.
fail() { say "$@" 2>&3; exit 1; }
has() { command -v "$1" >/dev/null; }
lower() { printf %s "$1" | tr A-FHS a-fhs; }

# Picks out the arguments of `berth join` that matter before berth is here.
parse() {
	url='' hash='' ca='' extra='' direct='*' boot='' flag=''
	for arg; do
		case $flag:$arg in
		:--proxy-cluster | :--proxy-cluster=true) direct=''; continue ;;
		:--first-boot) boot=1; continue ;;
		:--*=*) flag=${arg%%=*} arg=${arg#*=} ;;
		:--ca-hash | :--ca-file | :--extra-ca | :--proxy | :--no-proxy) flag=$arg; continue ;;
		:https://*) url=${arg%/} ;;
		esac
		case $flag in
		--ca-hash) hash=$(lower "$arg") ;;
		--ca-file) ca=$arg ;;
		--extra-ca) extra=$arg ;;
		--proxy) export http_proxy="$arg" https_proxy="$arg" HTTP_PROXY="$arg" HTTPS_PROXY="$arg" ;;
		--no-proxy) export no_proxy="$arg" NO_PROXY="$arg" ;;
		esac
		flag=''
	done
}

# /tmp and /run often forbid programs, and would lose an unfinished download at a reboot.
workplace() {
	for work in /var/lib/berth-install /opt/berth-install; do
		if { mkdir -p "$work/none" && echo : >"$work/try" && chmod +x "$work/try" && "$work/try"; } 2>/dev/null; then
			exec 4<"$work"
			flock -n 4 || later "another installation is running"
			trap '[ $? = 75 ] || [ "$boot" ] || rm -rf "$work"' EXIT
			trap 'exit 1' HUP INT TERM
			return
		fi
		rm -rf "$work" 2>/dev/null || :
	done
	fail "neither /var/lib nor /opt can hold a program: they are full, read-only or mounted noexec"
}

# apt waits for dpkg's lock, but not for those of its own lists and downloads.
apt_get() {
	for _ in $(seq 120); do
		out=$(DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 apt-get -qy -o DPkg::Lock::Timeout=600 \
			-o DPkg::Options::=--force-confold ${trust:+-o "Acquire::https::CaInfo=$trust"} "$@" 2>&1) && return
		case $out in
		*"Could not get lock /var/lib/dpkg"*) break ;;
		*"Could not get lock"*) sleep 5 ;;
		*"dpkg was interrupted"*) DEBIAN_FRONTEND=noninteractive dpkg --force-confold --configure -a >&2 || break ;;
		*) break ;;
		esac
	done
	say "$out"
	return 1
}

# need PROGRAM PACKAGE...
need() {
	has "$1" && return
	program=$1
	shift
	[ -w /usr ] || fail "$program is missing and /usr is read-only; use an image that has $1"
	say "installing $1, once no other program holds the package lock"
	if has apt-get; then
		# One broken source fails the update, and need not matter.
		apt_get update || :
		apt_get install --no-install-recommends --no-remove "$@"
	elif has dnf; then
		dnf -qy --setopt=install_weak_deps=False ${trust:+"--setopt=sslcacert=$trust"} install "$@" >&2
	else
		fail "$program is missing, and so are apt-get and dnf; install $1"
	fi || later "cannot install $1"
}

# get URL FILE [CURL-OPTION...] adds to FILE what it lacks. Its status is 1 if the server has no such file.
get() {
	from=$1 to=$2
	shift 2
	# A URL may hold a password, so it stays out of messages and off command lines.
	shown=${from%%\?*}
	shown=${from%%://*}://$(printf %s "${shown#*://}" | sed 's,^[^/]*@,,')
	for _ in 1 2 3 4 5 6 7 8; do
		status=0
		code=$(printf 'url="%s"\n' "$from" | curl -q -K - -fsSgL -C - -o "$to" -D "$work/head" -w '%{http_code}' \
			--proto-redir "=https,${from%%:*}" --connect-timeout 20 -y 60 -Y 500 --max-filesize 500M \
			${trust:+--proxy-cacert "$trust"} "$@" 2>"$work/error") || status=$?
		cause="cannot fetch $shown: $(head -n 1 "$work/error")"
		case $status:$code in
		*:416 | 33:*) rm -f "$to" ;;
		0:*) return ;;
		*:429 | *:503)
			pause=$(sed -n 's/^retry-after: *\([0-9]\{1,3\}\)[[:space:]]*$/\1/ip' "$work/head" | tail -n 1)
			say "$shown is busy; waiting ${pause:=10} s"
			sleep "$pause.$(($$ % 10))"
			;;
		22:40[34]) return 1 ;;
		22:40[17] | 63:* | 77:* | 23:*) fail "$cause" ;;
		60:*)
			[ "${from#"$url/v1/"}" != "$from" ] || fail "$cause; check the CA, and this host's clock, which says $(date -u)"
			# A controller that has another certificate for its address shows Berth's under this name.
			server=${url#https://}
			server=${server%%/*}
			from=https://berth-ca.invalid${from#"https://$server"}
			set -- "$@" --connect-to "::$server"
			;;
		*:20[06]) say "$cause; resuming"; sleep 1 ;;
		*) break ;;
		esac
	done
	later "$cause"
}

# Without --capath, curl would go on trusting the host's own CAs.
controller() { get "$url/v1/$1" "$2" ${direct:+--noproxy "$direct"} --cacert "$ca" --capath "$work/none" || fail "$cause"; }
outside() { get "$1" "$2" ${trust:+--cacert "$trust"}; }

# Nothing vouches for the bundle, so only the certificate whose key has the given hash is kept.
find_ca() {
	need openssl openssl
	ca=$work/ca.crt
	get "$url/v1/ca.crt" "$work/t.ca" ${direct:+--noproxy "$direct"} -k --max-filesize 1M || fail "$cause"
	while openssl x509 >"$ca" 2>/dev/null; do
		key=$(openssl x509 -in "$ca" -noout -pubkey | openssl pkey -pubin -outform DER | sha256sum)
		[ "${key%% *}" != "${hash#sha256:}" ] || return 0
	done <"$work/t.ca"
	fail "the CA hash $hash is not that of the server at $url"
}

# A checksum is believed if it was given, or was published over HTTPS.
find_sum() {
	case $archive in
	https://*) ;;
	*) fail "an agent that does not come over HTTPS needs its checksum in BERTH_AGENT_SHA256" ;;
	esac
	file=${archive%%\?*}
	if outside "${file%/*}/checksums.txt" "$work/t.list"; then
		sum=$(tr -d '\r' <"$work/t.list" | while read -r hex name || [ "$hex" ]; do
			[ "${name#\*}" != "${file##*/}" ] || echo "$hex"
		done)
	fi
	if [ -z "$sum" ] && outside "$file.sha256" "$work/t.sum"; then sum=$(head -c 64 "$work/t.sum"); fi
	[ "$sum" ] || fail "no checksum at $shown or in checksums.txt beside it; check the address, or set BERTH_AGENT_SHA256"
}

download() {
	case $(uname -m) in
	x86_64) arch=amd64 ;;
	aarch64) arch=arm64 ;;
	*) fail "there is no agent for $(uname -m)" ;;
	esac
	need curl curl ca-certificates
	rm -f "$work"/t.*
	if [ -z "$archive" ] && [ "$base" ]; then
		release=${version:+download/$version}
		archive=${base%/}/${release:-latest/download}/berth-linux-$arch.tar.gz
	fi
	if [ "$archive" ]; then
		[ "$sum" ] || find_sum
	else
		if [ -z "$url" ] || [ -z "$ca$hash" ]; then fail "give the controller's URL with --ca-hash or --ca-file, also with --config"; fi
		[ "$ca" ] || find_ca
		if [ "$version" ]; then
			controller "agent/$arch.version" "$work/t.version"
			served=$(cat "$work/t.version")
			[ "${served#v}" = "${version#v}" ] ||
				fail "the controller serves agent $served, not $version; ask for that version, or name a mirror in spec.agent.baseURL"
		fi
		[ "$sum" ] || { controller "agent/$arch.sha256" "$work/t.sum"; sum=$(head -c 64 "$work/t.sum"); }
	fi
	sum=$(lower "$sum")
	sum=${sum#sha256:}
	case ${#sum}:$sum in 64:*[!0-9a-f]*) false ;; 64:*) ;; *) false ;; esac || fail "the agent's checksum is not 64 hexadecimal digits"

	# Named for its checksum, a part is resumed only as the same file.
	agent=$work/$sum
	if ! whole; then
		say "downloading the agent"
		if [ "$archive" ]; then outside "$archive" "$agent" || fail "$cause"; else controller "agent/$arch" "$agent"; fi
		whole || { rm -f "$agent"; fail "$shown does not have the checksum $sum"; }
	fi
	berth=$work/berth
	rm -f "$berth"
	if [ "$(od -An -N2 -tx1 "$agent")" = " 1f 8b" ]; then
		need tar tar gzip
		tar -xzOf "$agent" berth >"$berth" 2>/dev/null || tar -xzOf "$agent" ./berth >"$berth"
	else
		cp "$agent" "$berth"
	fi || fail "cannot unpack berth from the agent's archive into $work"
	chmod +x "$berth"
	"$berth" version >&2 || fail "the agent that was downloaded does not run on this $arch host"
}
whole() { [ -f "$agent" ] && [ "$(sha256sum <"$agent")" = "$sum  -" ]; }

main() {
	exec 3>&2
	parse "$@"
	[ -z "$boot" ] || exec 2>&1
	[ "$(id -u)" = 0 ] || fail "this needs root"
	[ -d /run/systemd/system ] || fail "this host does not run systemd"
	version=${BERTH_AGENT_VERSION-} base=${BERTH_AGENT_BASE_URL-} archive=${BERTH_AGENT_URL-} sum=${BERTH_AGENT_SHA256-}
	[ "$version" != latest ] || version=''
	workplace
	trust=${extra:+$work/trust.crt}
	if [ "$extra" ]; then
		cat /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt >"$trust" 2>/dev/null || :
		cat "$extra" >>"$trust" || fail "cannot read --extra-ca"
	fi
	berth=$(command -v berth) || :
	if [ -z "$berth" ] || [ "$version$base$archive$sum" ]; then download; fi
	need systemd-nspawn systemd-container
	"$berth" join "$@" 2>&3 4<&-
}

main "$@" </dev/null
}
