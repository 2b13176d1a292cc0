# A place whose nodes get their pod network from Berth. See docs/networking.md.
apiVersion: unbounded-cloud.io/v1alpha3
kind: Site
metadata:
  name: shop-12
spec:
  nodeCidrs: [192.168.12.0/24]
  podCidrAssignments:
    - cidrBlocks: [10.200.0.0/20]
  tunnelProtocol: Auto
