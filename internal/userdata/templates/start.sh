#!/bin/sh
# shellcheck disable=SC2016
# Someone may have joined the host by hand because the download keeps failing. Its agent then removes this unit.
[ -e {{.Joined}} ] && [ -e {{.AgentUnit}} ] && exec {{.Agent}} join --first-boot
dir={{.Dir}}
{{template "run" .}} --first-boot
# berth deletes this file once the agent is installed.
[ -e "$0" ] || exit 0
pause=$((${1:-2} + $(od -An -N1 -tu1 /dev/urandom) * ${1:-2} / 512))
echo "berth: trying again in $pause s"
sleep "$pause"
exec /bin/sh "$0" $((pause < 60 ? pause * 2 : 120))
