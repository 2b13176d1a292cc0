{{- range .MetalSites}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{.Name}}
  namespace: berth-metal
spec:
  replicas: 1
  # A second pod would never be ready, since only the leader is. Recreate would wait for ever for a dead node's pod.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: berth-metal, app.kubernetes.io/instance: {{.Name}} }
  template:
    metadata:
      labels: {app.kubernetes.io/name: berth-metal, app.kubernetes.io/instance: {{.Name}} }
    spec:
      serviceAccountName: berth-metal
      priorityClassName: berth-controller
      {{- template "placement" .}}
      # Broadcasts do not reach a pod's own network.
      hostNetwork: true
      # Kubernetes gives a capability to no user but root.
      securityContext:
        runAsUser: 0
        runAsGroup: 0
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: health, emptyDir: {medium: Memory, sizeLimit: 1Mi} }
        - {name: cache, emptyDir: {} }
        - {name: tmp, emptyDir: {} }
      containers:
        - name: metal
          image: {{json .Image}}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}
          command: [/usr/local/bin/berth-controller, metal]
          args:
            - {{json (print "--site=" .Site)}}
            - --cache-dir=/var/cache/berth
            - --health-listen=/run/berth/health
            {{- range .Args}}
            - {{json (literal .)}}
            {{- end}}
          {{- if .APIHost}}
          env:
            - {name: KUBERNETES_SERVICE_HOST, value: {{json .APIHost}} }
            - {name: KUBERNETES_SERVICE_PORT, value: {{json .APIPort}} }
          {{- end}}
          volumeMounts:
            - {name: health, mountPath: /run/berth}
            - {name: cache, mountPath: /var/cache/berth}
            - {name: tmp, mountPath: /tmp}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 1Gi}
          readinessProbe:
            exec: {command: [/usr/local/bin/berth-controller, probe, /run/berth/health, /readyz]}
            initialDelaySeconds: 1
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            exec: {command: [/usr/local/bin/berth-controller, probe, /run/berth/health, /healthz]}
            initialDelaySeconds: 30
            periodSeconds: 20
            timeoutSeconds: 10
{{- end}}
