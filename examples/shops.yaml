# A fleet that upgrades a tenth at a time at night, and reboots a node that stays NotReady.
# See docs/upgrades.md and docs/repair.md.
apiVersion: unbounded-cloud.io/v1alpha3
kind: MachineConfiguration
metadata:
  name: shops
spec:
  machineSelector:
    matchLabels: {fleet: shops}
  updateStrategy:
    type: RollingUpdate
    maxUnavailable: 10%
    maintenance:
      timeZone: Europe/Oslo
      windows: [{start: "23:00", end: "05:00"}]
      drain: false # A shop's pods have nowhere else to go.
  repair:
    enabled: true
  template:
    agent:
      image: registry.example.com/berth/node:v1.34.3
      localDNS: {enabled: true}
