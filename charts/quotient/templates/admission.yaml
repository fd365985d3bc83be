{{- $source := .Values.certificates.source -}}
{{- /* The match conditions hold this CEL list wherever they look for whole GPUs by the name of their resource. */ -}}
{{- $builtIn := "nvidia.com/pgpu" -}}
{{- $wholeGPUs := prepend .Values.controller.gpuResources $builtIn | uniq | join "', '" -}}
{{- /* And they hold this one wherever they look for a claim's class. */ -}}
{{- $defaultClasses := "deviceClassName in ['gpu.nvidia.com', 'mig.nvidia.com', 'vfio.gpu.nvidia.com']" -}}
{{- $classes := .Values.controller.deviceClasses | default list | toJson | replace "\"" "'" | replace "," ", " | print "deviceClassName in " -}}
{{- range include "quotient.objects" (list . "admission") | replace $defaultClasses $classes | replace (printf "['%s']" $builtIn) (printf "['%s']" $wholeGPUs) | fromJsonArray }}
{{- if and .webhooks (ne $source "built-in") }}
{{- /* This tells a replica that still has the built-in certificate to stop writing its CA here. */}}
{{- $_ := merge .metadata (dict "annotations" (dict "quotient.dev/certificate-source" $source)) }}
{{- if eq $source "cert-manager" }}
{{- $_ := set .metadata.annotations "cert-manager.io/inject-ca-from" (print $.Release.Namespace "/quotient-webhook") }}
{{- end }}
{{- end }}
{{- range .webhooks }}
{{- /* Under the other sources Helm never writes the CA bundle, so no upgrade or rollback can empty it. */}}
{{- if eq $source "secret" }}
{{- $_ := set .clientConfig "caBundle" (include "quotient.caBundle" $) }}
{{- end }}
{{- if $.Values.suspended }}
{{- $_ := set . "matchConditions" (append (.matchConditions | default list) (dict "name" "suspended" "expression" "false")) }}
{{- end }}
{{- end }}
{{- if and $.Values.suspended (eq .kind "ValidatingAdmissionPolicy") (has .metadata.name (list "quotient-visible-devices" "quotient-team-gates")) }}
{{- $_ := set .spec "matchConditions" (append (.spec.matchConditions | default list) (dict "name" "suspended" "expression" "false")) }}
{{- end }}
---
{{ toYaml . }}
{{- end }}
