# Give the Machine its name, fill in the image, and store the BMC's password:
#   {{.SecretCommand}}
# Then apply this file, and run: kubectl berth replace NAME
apiVersion: {{.APIVersion}}
kind: Machine
metadata:
  name: {{quote .Name}}
spec:
  host:
    netboot:
      # Fill in: the OCI image with the OS disk, unless the Machine's configuration names one.
      image: ""
      # The host's processor: amd64 or arm64.
      architecture: amd64
{{- if .BootProtocols}}
      # This BMC offers: {{join .BootProtocols ", "}}.
{{- else}}
      # This BMC offers no way to boot an installer, so only the power commands are likely to work.
{{- end}}
      bootProtocol: {{.Protocol}}
      # The disk to ERASE. Without it, the installer takes the only eligible disk, or lists them and stops.
      # targetDisk: /dev/disk/by-id/...
{{- if .Leases}}
      # Keep the cards that are cabled. Give each an address, unless another DHCP server does.
      dhcpLeases:
{{- range $i, $mac := .Leases}}
        - mac: {{quote $mac}}{{if has $.LinkUp $mac}} # link up{{end}}
{{- if eq $i 0}}
          # ipv4: 192.0.2.10
          # subnetMask: 255.255.255.0
          # gateway: 192.0.2.1
          # dns: [192.0.2.1]
{{- end}}
{{- end}}
{{- if .LeftOut}}
        # There is no room for these: {{join .LeftOut ", "}}
{{- end}}
{{- else}}
      # Fill in: the BMC lists no network cards. Leave the address out if another DHCP server gives one.
      # dhcpLeases:
      #   - {mac: "02:00:00:00:00:01", ipv4: 192.0.2.10, subnetMask: 255.255.255.0, gateway: 192.0.2.1, dns: [192.0.2.1]}
{{- end}}
      redfish:
        url: {{quote .URL}}
        username: {{quote .Username}}
        deviceID: {{quote .System}}
{{- if .Fingerprint}}
        certFingerprint: {{quote .Fingerprint}}
{{- end}}
{{- if .LegacyTLS}}
        legacyTLS: true
{{- end}}
        passwordRef:
          name: {{quote .Secret.Name}}
          namespace: {{.Secret.Namespace}}
