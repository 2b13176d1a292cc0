# Drains and reboots the hosts of one rack, two at a time. See docs/operations.md.
apiVersion: unbounded-cloud.io/v1alpha3
kind: MachineOperation
metadata:
  name: reboot-rack-9
spec:
  machineSelector:
    matchLabels: {rack: "9"}
  operationKind: HostSoftReboot
  maxUnavailable: 2
  ttlSecondsAfterFinished: 86400
