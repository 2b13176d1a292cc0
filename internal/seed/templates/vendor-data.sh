#!/bin/sh
# Starts the reporter. The host joins even if that fails.
# shellcheck disable=SC2016
(
umask 077
mkdir -p {{.Dir}}
{{range .Files}}printf %s {{quote .Text}} >{{.Path}}
{{end -}}
umask 022
printf %s {{quote .Unit.Text}} >{{.Unit.Path}}
systemctl -q enable --now --no-block {{.UnitName}}
)
