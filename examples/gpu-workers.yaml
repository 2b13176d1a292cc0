# Nodes with a data disk and eight GPUs, none of which an update may lose. See docs/hardware.md and docs/storage.md.
apiVersion: unbounded-cloud.io/v1alpha3
kind: MachineConfiguration
metadata:
  name: gpu-workers
spec:
  machineSelector:
    matchLabels: {fleet: gpu}
  updateStrategy:
    type: RollingUpdate
  template:
    kubernetes:
      registerWithTaints: [{key: nvidia.com/gpu, effect: NoSchedule}]
    agent:
      image: registry.example.com/berth/node:v1.34.3
      minGPUs: 8
      hostMounts:
        - {hostPath: /mnt/scratch, path: /scratch, requireMount: true}
