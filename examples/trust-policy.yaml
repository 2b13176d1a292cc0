# Reports the hosts that lack a TPM from a trusted maker, or Secure Boot. See docs/identity.md.
apiVersion: unbounded-cloud.io/v1alpha3
kind: TrustPolicy
metadata:
  name: secure-boot
spec:
  machineSelector: {}
  mode: Audit
  requireVerifiedTPM: true
  requireSecureBoot: true
