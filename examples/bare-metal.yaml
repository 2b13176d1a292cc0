# A server that `kubectl berth replace rack-7` installs through its BMC. See docs/bare-metal.md.
apiVersion: unbounded-cloud.io/v1alpha3
kind: Machine
metadata:
  name: rack-7
spec:
  host:
    netboot:
      image: registry.example.com/berth/host:debian-13
      bootProtocol: VirtualMedia
      targetDisk: /dev/disk/by-id/nvme-eui.0025388b91b3c2f1
      dhcpLeases:
        - {mac: "52:54:00:12:34:56", ipv4: 192.0.2.7, subnetMask: 255.255.255.0, gateway: 192.0.2.1, dns: [192.0.2.53]}
      redfish:
        url: https://198.51.100.7
        username: admin
        passwordRef: {namespace: berth-metal, name: rack-7-bmc}
