apiVersion: v1
kind: Namespace
metadata:
  name: berth-system
---
apiVersion: v1
kind: Namespace
metadata:
  name: berth-machines
