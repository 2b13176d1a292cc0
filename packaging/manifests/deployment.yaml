{{- define "telemetry"}}
  {{- with .ServedMetricsPort}}, "--metrics-listen=:{{.}}"{{end}}
  {{- with .OTLPEndpoint}}, {{json (literal (print "--otlp-endpoint=" .))}}{{end}}
{{- end}}
{{- if .Image}}
{{- if not .HostNetwork}}
apiVersion: v1
kind: Service
metadata:
  name: berth-controller
  namespace: berth-system
  {{- with .ServiceAnnotations}}
  annotations: {{json .}}
  {{- end}}
spec:
  selector: {app.kubernetes.io/name: berth-controller}
  {{- if eq .Expose "load-balancer"}}
  type: LoadBalancer
  # This keeps hosts' addresses for the limits and the log, and sends nothing by way of a distant node.
  externalTrafficPolicy: Local
  ports: [{name: enrolment, protocol: TCP, port: {{.ExposedPort}}, targetPort: enrolment}]
  {{- else}}
  type: NodePort
  externalTrafficPolicy: Cluster
  ports: [{name: enrolment, protocol: TCP, port: 443, targetPort: enrolment, nodePort: {{.ExposedPort}} }]
  {{- end}}
{{- end}}
---
# Some platforms ration the system classes outside kube-system.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: berth-controller
value: 1000000000
description: Berth's hosts cannot join or renew their credentials without its controller.
---
# It has no disruption budget: hosts ride out hours without it, and a budget would block the drain of an only fit node.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-controller
  namespace: berth-system
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: berth-controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: berth-controller}
    spec:
      serviceAccountName: berth-controller
      priorityClassName: berth-controller
      {{- template "pod" .}}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: berth-controller}
          matchLabelKeys: [pod-template-hash]
      {{- if .HostNetwork}}
      hostNetwork: true
      volumes: [{name: health, emptyDir: {medium: Memory, sizeLimit: 1Mi} }]
      {{- end}}
      containers:
        - name: controller
          {{- template "container" .}}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 1Gi}
          {{- if .HostNetwork}}
          # Replicas on one node share its port, so an upgrade needs no spare node. A declared port would be reserved
          # for one of them, and a probe over the network could not tell them apart.
          args: ["--listen=:{{.ExposedPort}}", --share-port, "--health-listen=/run/berth/health"{{template "telemetry" .}}]
          volumeMounts: [{name: health, mountPath: /run/berth}]
          {{- else}}
          args: ["--listen=:8443", "--health-listen=:8081"{{template "telemetry" .}}]
          ports:
            - {name: enrolment, protocol: TCP, containerPort: 8443}
            - {name: metrics, protocol: TCP, containerPort: {{.ServedMetricsPort}} }
          lifecycle:
            # Nodes take a moment to stop sending connections here.
            preStop: {sleep: {seconds: 3} }
          {{- end}}
          readinessProbe:
            {{- if .HostNetwork}}
            exec: {command: [/usr/local/bin/berth-controller, probe, /run/berth/health, /readyz]}
            {{- else}}
            httpGet: {port: 8081, path: /readyz}
            {{- end}}
            initialDelaySeconds: 1
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            {{- if .HostNetwork}}
            exec: {command: [/usr/local/bin/berth-controller, probe, /run/berth/health, /healthz]}
            {{- else}}
            httpGet: {port: 8081, path: /healthz}
            {{- end}}
            initialDelaySeconds: 30
            periodSeconds: 20
            timeoutSeconds: 10
{{- end}}
