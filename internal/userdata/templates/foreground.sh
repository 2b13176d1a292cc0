#!/bin/sh
# shellcheck disable=SC2016
{
{{template "root"}}
dir=$(mktemp -d /run/berth-install.XXXXXX)
trap 'rm -rf "$dir"' EXIT
trap 'exit 1' HUP INT PIPE TERM
{{range .Files}}printf %s {{quote .Text}} >"$dir/{{.Name}}"
{{end -}}
{{template "run" .}} --no-wait
}
