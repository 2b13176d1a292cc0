#!/bin/sh
# Joins this host to a Berth cluster, in the background.
# shellcheck disable=SC2016
{
{{template "root"}}
if [ -e {{.Joined}} ] && [ -e {{.AgentUnit}} ]; then echo "berth: this host has already joined"; exit; fi
if [ -e {{.Stamp}} ] && [ ! -e {{.Installed}} ] && [ ! -e {{.Link}} ] && [ "${1-}" != --rejoin ]; then
echo "berth: this host was reset; to join it again, run this script with --rejoin"; exit
fi
command -v gzip >/dev/null || { echo "berth: this needs gzip" >&2; exit 1; }
dir={{.Dir}}
umask 022
mkdir -p "$dir"
put() { (umask "$2"; cat >"$1.new"); sync "$1.new"; mv "$1.new" "$1"; }
unpack() { base64 -d | gzip -d; }
{{range .Files}}printf %s {{if .Large}}{{pack .Text}} | unpack{{else}}{{quote .Text}}{{end}} | put "$dir/{{.Name}}" 077
{{end -}}
printf %s {{quote .Unit.Text}} | put {{.UnitDir}}/{{.Unit.Name}} 022
systemctl -q enable --now --no-block {{.Unit.Name}}
sync -f "$dir" 2>/dev/null || :
echo "berth: joining in the background; see journalctl -fu {{.Unit.Name}}"
}
