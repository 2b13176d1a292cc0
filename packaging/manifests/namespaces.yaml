apiVersion: v1
kind: Namespace
metadata:
  name: berth-system
  {{- if .Image}}
  labels:
    # No standard below privileged allows the host's network. The pods are restricted in all else.
    pod-security.kubernetes.io/enforce: {{if .HostNetwork}}privileged{{else}}restricted{{end}}
  {{- end}}
---
apiVersion: v1
kind: Namespace
metadata:
  name: berth-machines
