name: berth
arch: {{.Arch}}
version: "{{.Release.Package}}"
version_schema: none
release: "1"
mtime: {{.Time.Format "2006-01-02T15:04:05Z"}}
section: admin
priority: optional
maintainer: {{template "maintainer"}}
license: Apache-2.0
description: |-
  agent that makes this host a Kubernetes worker
  Berth runs the kubelet and containerd in a systemd-nspawn machine, and leaves
  the host its own operating system. Nothing starts until "berth join" is run.
  Removing the package takes the host out of its cluster, and keeps its data.
recommends: [ca-certificates, kmod]
scripts:
  postinstall: postinstall.sh
  preremove: preremove.sh
contents:
  - {src: berth, dst: /usr/bin/berth, file_info: {mode: 0755}}
{{- range .Shared}}
  - {src: share/{{.}}, dst: /usr/share/{{.}}, file_info: {mode: 0644}}
{{- end}}
  # rpm removes only the folders that a package owns, and a host may have none of these shells.
  - {dst: /usr/share/licenses/berth, type: dir, packager: rpm}
  - {dst: /usr/share/fish, type: dir, packager: rpm}
  - {dst: /usr/share/fish/vendor_completions.d, type: dir, packager: rpm}
  - {dst: /usr/share/zsh, type: dir, packager: rpm}
  - {dst: /usr/share/zsh/site-functions, type: dir, packager: rpm}
overrides:
  deb:
    # nsenter comes with util-linux, which is essential here.
    depends: [systemd (>= 247), systemd-container]
  rpm:
    depends: [systemd >= 247, systemd-container, /usr/bin/nsenter, /bin/sh]
rpm:
  buildhost: localhost
{{- define "maintainer"}}The Berth authors <berth@example.org>{{end}}
