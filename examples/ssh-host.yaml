# A host for `kubectl berth ssh-install`, which logs in with your ssh-agent. See docs/adding-hosts.md.
apiVersion: unbounded-cloud.io/v1alpha3
kind: Machine
metadata:
  name: rack-4
spec:
  ssh:
    host: 192.0.2.4
    username: ops
