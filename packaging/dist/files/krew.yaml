apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: berth
spec:
  version: {{.Version}}
  shortDescription: Turn Linux hosts into workers of a cluster
  description: |
    Installs Berth in a cluster, makes join tokens and user data for hosts, and
    reboots, upgrades and removes those that have joined.
  caveats: |
    For completion, make a link named kubectl_complete-berth to kubectl-berth,
    in a folder on your PATH.
  platforms:
{{- range .Platforms}}
    - selector:
        matchLabels: {os: {{.OS}}, arch: {{.Arch}}}
      uri: {{printf "%s/%s" $.URL .File | printf "%q"}}
      sha256: "{{.SHA256}}"
      bin: {{.Program}}
{{- end}}
