# A host that joins without a token, by the hash that `berth tpm info` prints. See docs/adding-hosts.md.
apiVersion: unbounded-cloud.io/v1alpha3
kind: Machine
metadata:
  name: till-12
  labels: {fleet: shops, unbounded-cloud.io/site: shop-12}
spec:
  identity:
    ekHash: sha256:6d1c3f0b9e4a47d28c55e0a1b7f3926c04d8be71a95c2e3f60b4d7a18c9e5f02
