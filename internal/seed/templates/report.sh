#!/bin/sh
# Tells Berth's metal controller how this host's first boot goes, and then removes itself.

standing() {
{{- if .CloudInit}}
	# This is what "cloud-init status" reads, which would take a second of Python each time.
	result=/run/cloud-init/result.json
	if [ ! -s $result ]; then
		echo "{{.Running}}"
	elif grep -q '"errors": \[\]' $result; then
		echo "{{.Done}}"
	else
		echo "{{.Error}}"
		sed -n '/"errors": \[/,/^ *\]/s/^ *"\(.*\)",\{0,1\}$/cloud-init: \1/p' $result | head -n 5
	fi
{{- else}}
	# A host does not come this far if Ignition fails.
	echo "{{.Done}}"
{{- end}}
}

# The clock may jump during a first boot.
seconds() { cut -d. -f1 /proc/uptime; }

end=$(($(seconds) + {{.Seconds}}))
command -v curl >/dev/null || { echo "this image has no curl, so its first boot is not reported"; end=0; }
told='' again=0
while now=$(seconds) && [ "$now" -lt "$end" ]; do
	report=$({ standing; journalctl -q -b -o cat -n 8 -t berth-first-boot 2>/dev/null; } | cut -c 1-400 | head -n 60)
	if [ "$report" != "$told" ] || [ "$now" -ge "$again" ]; then
		case $(printf '%s\n' "$report" | curl -q -K {{.Dir}}/curlrc --data-binary @-) in
		410) break ;;
		2??) told=$report again=$((now + 30)) ;;
		esac
	fi
	sleep 3
done
rm -f {{.Link}} {{.Unit.Path}}
rm -rf {{.Dir}}
