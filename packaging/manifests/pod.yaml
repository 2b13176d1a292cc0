{{- /* What Berth's pods have in common. */ -}}
{{- define "placement"}}
      {{- with .ImagePullSecret}}
      imagePullSecrets: [{name: {{json .}} }]
      {{- end}}
      {{- with .NodeSelector}}
      nodeSelector: {{json .}}
      {{- end}}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: kubernetes.io/os, operator: In, values: [linux]}
          {{- if .OnBerthNodes}}
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
          {{- end}}
                  - {key: berth.unbounded-cloud.io/node, operator: DoesNotExist}
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: node-role.kubernetes.io/master, operator: Exists}
        - {key: CriticalAddonsOnly, operator: Exists}
{{- end}}
{{- define "pod"}}
      {{- template "placement" .}}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
{{- end}}
{{- define "container"}}
          image: {{json .Image}}
          # install quotes this when the program crashes.
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
{{- end}}
