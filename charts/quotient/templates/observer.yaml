{{- if .Values.observer.enabled -}}
{{- $own := deepCopy .Values.observer -}}
{{- $agent := .Values.agent -}}
{{- $socket := $agent.hostPaths.podResourcesSocket -}}
{{- /* Each sample opens and closes the driver, so there are fewer of them than on a managed node. */ -}}
{{- $flags := dict "observe" "true" "pod-resources-socket" $socket "gpu-tflops" $agent.gpuTFlops "sample-interval" "15s" "metrics-bind-address" ":8443" -}}
{{- if $own.privileged -}}
{{- $_ := set $flags "driver-root" "/driver-root" -}}
{{- end -}}

{{- /* The GPU Operator labels its GPU nodes, and only those have the handler of its RuntimeClass. */ -}}
{{- $operator := eq $agent.driver.source "gpu-operator" -}}
{{- if and (not $operator) (lookup "node.k8s.io/v1" "RuntimeClass" "" "nvidia") -}}
{{- range (lookup "v1" "Node" "" "").items -}}
{{- $operator = or $operator (hasKey (.metadata.labels | default dict) "nvidia.com/gpu.deploy.operator-validator") -}}
{{- end -}}
{{- end -}}
{{- $selector := $operator | ternary (dict "nvidia.com/gpu.present" "true") dict -}}
{{- $runtimeClass := $own.runtimeClassName | default (and $operator (not $own.privileged) | ternary "nvidia" "") -}}

{{- /* Terms are alternatives, so each of the admin's must leave out the managed nodes. */ -}}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" -}}
{{- $unmanaged := dict "key" "quotient.dev/managed" "operator" "NotIn" "values" (list "true") -}}
{{- $affinity := $own.affinity | default dict -}}
{{- $nodeAffinity := $affinity.nodeAffinity | default dict -}}
{{- $terms := list -}}
{{- range dig $required "nodeSelectorTerms" list $nodeAffinity | default (list dict) -}}
{{- $terms = set . "matchExpressions" (append (.matchExpressions | default list) $unmanaged) | append $terms -}}
{{- end -}}
{{- $_ := set $nodeAffinity $required (dict "nodeSelectorTerms" $terms) | set $affinity "nodeAffinity" | set $own "affinity" -}}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "quotient.metadata" (list . "quotient-observer" "observer") | nindent 2 }}
spec:
  # No pod waits for an observer.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 50%, maxSurge: 0}
  selector:
    matchLabels: {{- include "quotient.selector" "observer" | nindent 6 }}
  template:
    metadata: {{- include "quotient.podMetadata" (list . "observer" dict) | nindent 6 }}
    spec:
      serviceAccountName: quotient-observer
      priorityClassName: {{ quote $own.priorityClassName }}
      {{- with $runtimeClass }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      # NVML names processes by the host's pids.
      hostPID: true
      {{- include "quotient.placement" (list . $own $selector) | nindent 6 }}
      containers:
      - name: observer
        {{- include "quotient.image" (list . "quotient-agent") | nindent 8 }}
        {{- include "quotient.args" (list . list $flags $own.extraArgs) | nindent 8 }}
        env:
        - name: NODE_NAME
          valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
        - {name: NVIDIA_VISIBLE_DEVICES, value: {{ $own.privileged | ternary "void" "all" }}}
        - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
        ports:
        - {name: health, containerPort: 8081}
        - {name: metrics, containerPort: 8443}
        readinessProbe:
          httpGet: {port: health, path: /readyz}
          timeoutSeconds: 2
        # It also fails when the observer needs the library of a new driver.
        livenessProbe:
          httpGet: {port: health, path: /healthz}
          timeoutSeconds: 5
          failureThreshold: 6
        resources: {{- $own.resources | default dict | toYaml | nindent 10 }}
        securityContext:
          # The kubelet's socket belongs to root.
          runAsUser: 0
          readOnlyRootFilesystem: true
          {{- if $own.privileged }}
          privileged: true
          {{- else }}
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
          seLinuxOptions: {type: spc_t}
          {{- end }}
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - {name: pod-resources, mountPath: {{ dir $socket | quote }}, readOnly: true}
        {{- if $own.privileged }}
        {{- include "quotient.driverMount" . | nindent 8 }}
        {{- end }}
      volumes:
      - name: pod-resources
        hostPath: {path: {{ dir $socket | quote }}, type: Directory}
      {{- if $own.privileged }}
      {{- include "quotient.driverVolume" . | nindent 6 }}
      {{- end }}
{{- end }}
