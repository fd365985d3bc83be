{{- /* Checks of the digests, which say more than the schema could. A failure here comes before anything is changed. */ -}}
{{- $image := .Values.image -}}
{{- $kubeScheduler := .Values.scheduler.kubeScheduler -}}
{{- $mps := .Values.limits.mps -}}

{{- range $value, $digest := dict "image.digest" $image.digest "image.agentDigest" $image.agentDigest
  "scheduler.kubeScheduler.digest" $kubeScheduler.digest "limits.mps.digest" $mps.digest -}}
{{- if and $digest (not (regexMatch "^sha256:[0-9a-f]{64}$" $digest)) -}}
{{- fail (printf "%s is %q, which is not a digest. Write sha256: and 64 hexadecimal digits in lower case, with no image name, tag or @ before it." $value (trunc 200 $digest)) -}}
{{- end -}}
{{- end -}}

{{- range $group, $own := dict "scheduler.kubeScheduler" $kubeScheduler "limits.mps" $mps -}}
{{- if and $own.digest (not $own.tag) -}}
{{- fail (printf "%[1]s.digest is set, so set %[1]s.tag to the version that it is of." $group) -}}
{{- end -}}
{{- end -}}

{{- if and $image.digest (eq (toString $image.digest) (toString $image.agentDigest)) -}}
{{- fail "image.digest and image.agentDigest are the same. Give each image its own, as `make push` prints them." -}}
{{- end -}}

{{- /* The runtime goes by the digest alone, so an upgrade that reused the last release's would silently stay on that release. */ -}}
{{- range list
  (dict "value" "image.digest" "digest" $image.digest "tag" ($image.tag | default .Chart.AppVersion) "kind" "Deployment" "name" "quotient-controller")
  (dict "value" "image.agentDigest" "digest" $image.agentDigest "tag" ($image.tag | default .Chart.AppVersion) "kind" "DaemonSet" "name" "quotient-agent")
  (dict "value" "scheduler.kubeScheduler.digest" "digest" $kubeScheduler.digest "tag" $kubeScheduler.tag "kind" "Deployment" "name" "quotient-scheduler")
  (dict "value" "limits.mps.digest" "digest" $mps.digest "tag" $mps.tag "kind" "DaemonSet" "name" "quotient-mps") -}}
{{- if .digest -}}
{{- $running := include "quotient.runningVersion" (lookup "apps/v1" .kind $.Release.Namespace .name) -}}
{{- if and (hasSuffix .digest $running) (ne $running (include "quotient.imageVersion" (list .tag .digest))) -}}
{{- fail (printf "%s is still that of the tag %s, so the new tag would have no effect. Set it to the new image's digest, or to \"\" to go by the tag." .value ($running | splitList "@" | first | trimPrefix ":")) -}}
{{- end -}}
{{- end -}}
{{- end -}}
