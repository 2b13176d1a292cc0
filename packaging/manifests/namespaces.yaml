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
---
# Support bundles are here, so that whoever may read them need not be able to read the CA.
apiVersion: v1
kind: Namespace
metadata:
  name: berth-support
---
# It is there without --metal too, so that turning that off never takes the user's Secrets along.
apiVersion: v1
kind: Namespace
metadata:
  name: berth-metal
  {{- if and .Metal.Enabled .Image}}
  labels:
    pod-security.kubernetes.io/enforce: privileged
  {{- end}}
