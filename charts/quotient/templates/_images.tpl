{{/* What follows an image's name: ":TAG" or ":TAG@DIGEST". Takes (list TAG DIGEST). YAML reads a tag of digits as a number. */}}
{{- define "quotient.imageVersion" -}}
{{- $tag := first . -}}
:{{ kindIs "string" $tag | ternary $tag (int64 $tag) }}{{ with last . }}@{{ . }}{{ end }}
{{- end }}

{{/* The version of one of Quotient's images, as the values give it. Takes (list $ NAME). */}}
{{- define "quotient.releaseVersion" -}}
{{- $image := (first .).Values.image -}}
{{- $digest := eq (last .) "quotient" | ternary $image.digest $image.agentDigest -}}
{{- include "quotient.imageVersion" (list ($image.tag | default (first .).Chart.AppVersion) $digest) -}}
{{- end }}

{{/* The version of the image of a workload's first container. Takes the workload, which is empty if the cluster has none. */}}
{{- define "quotient.runningVersion" -}}
{{- with dig "spec" "template" "spec" "containers" list . -}}
{{- (first .).image | regexFind "[:@][^/]*$" -}}
{{- end -}}
{{- end }}

{{/* One of Quotient's images. Takes (list $ NAME), or (list $ NAME VERSION). */}}
{{- define "quotient.image" -}}
{{- $ := first . -}}
{{- $version := slice . 2 | first | default (include "quotient.releaseVersion" (slice . 0 2)) -}}
image: {{ printf "%s/%s%s" (trimSuffix "/" $.Values.image.registry) (index . 1) $version | quote }}
imagePullPolicy: {{ $.Values.image.pullPolicy }}
{{- end }}
