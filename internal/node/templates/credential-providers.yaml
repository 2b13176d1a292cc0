apiVersion: kubelet.config.k8s.io/v1
kind: CredentialProviderConfig
providers: {{quote .Providers}}
