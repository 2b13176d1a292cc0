apiVersion: v1
kind: Service
metadata: {name: kube-dns, namespace: kube-system, labels: {k8s-app: kube-dns}}
spec:
  clusterIP: {{.DNSServiceIP}}
  ports:
  - {name: dns, port: 53, protocol: UDP}
  - {name: dns-tcp, port: 53, protocol: TCP}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: kube-dns, namespace: kube-system, labels: {kubernetes.io/service-name: kube-dns}}
addressType: IPv4
endpoints:
- {addresses: [{{.ClusterDNS}}], conditions: {ready: true}}
ports:
- {name: dns, port: 53, protocol: UDP}
- {name: dns-tcp, port: 53, protocol: TCP}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: pod-network, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: pod-network}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node-proxier"}
subjects:
- {kind: ServiceAccount, name: pod-network, namespace: kube-system}
{{- define "pod"}}
      serviceAccountName: pod-network
      hostNetwork: true
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 1
      tolerations:
      - operator: Exists
{{- end}}
{{- define "env"}}
        env:
        - {name: KUBERNETES_SERVICE_HOST, value: "{{.Gateway}}"}
        - {name: KUBERNETES_SERVICE_PORT, value: "{{.APIPort}}"}
        - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName} } }
{{- end}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-proxy, namespace: kube-system}
spec:
  selector:
    matchLabels: {app: kube-proxy}
  template:
    metadata:
      labels: {app: kube-proxy}
    spec:
      {{- template "pod"}}
      containers:
      - name: kube-proxy
        image: {{.Registry}}/kube-proxy:lab
        args:
        - --proxy-mode=nftables
        - --hostname-override=$(NODE_NAME)
        - --cluster-cidr={{.PodCIDR}}
        # The size of the table is the kernel's, which a container host cannot change.
        - --conntrack-max-per-core=0
        {{- template "env" .}}
        securityContext: {privileged: true}
        # The same mounts as in a kubeadm cluster, though only the iptables mode uses them.
        volumeMounts:
        - {name: xtables-lock, mountPath: /run/xtables.lock}
        - {name: modules, mountPath: /lib/modules, readOnly: true}
      volumes:
      - {name: xtables-lock, hostPath: {path: /run/xtables.lock, type: FileOrCreate} }
      - {name: modules, hostPath: {path: /lib/modules} }
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: cni, namespace: kube-system}
spec:
  selector:
    matchLabels: {app: cni}
  template:
    metadata:
      labels: {app: cni}
    spec:
      {{- template "pod"}}
      containers:
      - name: cni
        image: {{.Registry}}/cni:lab
        {{- template "env" .}}
        securityContext:
          capabilities: {add: [NET_ADMIN]}
        volumeMounts:
        - {name: config, mountPath: /etc/cni/net.d}
      volumes:
      - {name: config, hostPath: {path: /etc/cni/net.d, type: DirectoryOrCreate} }
