{{- /* What the schema cannot tell. A failure here comes before anything is changed. */ -}}
{{- $namespace := .Release.Namespace -}}

{{- if semverCompare "<1.32.0-0" .Capabilities.KubeVersion.Version -}}
{{- fail (printf "Quotient needs Kubernetes 1.32 or later, and this is %s. Upgrade the cluster, or give `helm template` its version with --kube-version." .Capabilities.KubeVersion.Version) -}}
{{- end -}}

{{- $ports := list -}}
{{- range .Values.controller.ports -}}
{{- if has (int .) $ports -}}
{{- fail (printf "controller.ports has %d twice. Give each a port of its own." (int .)) -}}
{{- end -}}
{{- $ports = append $ports (int .) -}}
{{- end -}}

{{- range $value, $kind := dict "serviceMonitors" "ServiceMonitor" "prometheusRule" "PrometheusRule" -}}
{{- $api := print "monitoring.coreos.com/v1/" $kind -}}
{{- if and (get $.Values.monitoring $value).enabled (not ($.Capabilities.APIVersions.Has $api)) -}}
{{- fail (printf "monitoring.%s.enabled is true, but the cluster has no %s CRD. Install the Prometheus Operator first, or set it to false. For `helm template`, add --api-versions %s." $value $kind $api) -}}
{{- end -}}
{{- end -}}

{{- with .Values.certificates -}}
{{- if and .issuerRef.name (ne .source "cert-manager") -}}
{{- fail "certificates.issuerRef has no effect without certificates.source=cert-manager. Set that too, or leave the issuer out." -}}
{{- end -}}
{{- if and (or .secretName .caBundle) (ne .source "secret") -}}
{{- fail "certificates.secretName and caBundle have no effect without certificates.source=secret. Set that too, or leave them out." -}}
{{- end -}}
{{- /* `helm template` finds nothing, not even this. */ -}}
{{- $connected := and (ne .source "built-in") (lookup "v1" "Namespace" "" "kube-system") -}}

{{- if eq .source "cert-manager" -}}
{{- if not ($.Capabilities.APIVersions.Has "cert-manager.io/v1/Certificate") -}}
{{- fail "certificates.source is cert-manager, but the cluster does not have cert-manager. Install it first, or set certificates.source=built-in, which needs nothing. For `helm template`, add --api-versions cert-manager.io/v1/Certificate." -}}
{{- end -}}
{{- with .issuerRef -}}
{{- if and $connected .name (eq .group "cert-manager.io") -}}
{{- if not (has .kind (list "Issuer" "ClusterIssuer")) -}}
{{- fail (printf "certificates.issuerRef.kind is %q. Write Issuer or ClusterIssuer, or set the group of an external issuer." .kind) -}}
{{- end -}}
{{- if not (lookup "cert-manager.io/v1" .kind (eq .kind "Issuer" | ternary $namespace "") .name) -}}
{{- fail (printf "There is no %s %q. Create it first (an Issuer in the namespace %s), correct certificates.issuerRef, or leave that out for a CA of Quotient's own." .kind .name $namespace) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- if eq .source "secret" -}}
{{- if not .secretName -}}
{{- fail (printf "certificates.source is secret, so set certificates.secretName to a TLS Secret in %s with a certificate for quotient-webhook.%s.svc." $namespace $namespace) -}}
{{- end -}}
{{- if $connected -}}
{{- $data := lookup "v1" "Secret" $namespace .secretName | dig "data" dict -}}
{{- if not (and (get $data "tls.crt") (get $data "tls.key")) -}}
{{- fail (printf "There is no Secret %q with tls.crt and tls.key in the namespace %s. Create it first, with a certificate for quotient-webhook.%s.svc, or correct certificates.secretName." .secretName $namespace $namespace) -}}
{{- end -}}
{{- end -}}
{{- $bundle := include "quotient.caBundle" $ | b64dec -}}
{{- if or (not (contains "-----BEGIN CERTIFICATE-----" $bundle)) (contains "PRIVATE KEY" $bundle) -}}
{{- fail "The API server needs the certificate of the CA that signed the Secret's, and no key. Pass --set-file certificates.caBundle=ca.crt, or put ca.crt in the Secret, which `helm template` cannot read." -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- range $model := prepend .Values.controller.poolModels .Values.controller.referenceModel -}}
{{- $sized := contains "=" $model -}}
{{- $number := `(0*[1-9][0-9]{0,4}(\.[0-9]+)?|0*\.[0-9]{0,1}[1-9][0-9]*)` -}}
{{- if and $sized (not (regexMatch (printf `^ *[A-Za-z0-9]([-\w. ]{0,61}[A-Za-z0-9])? *= *%s */ *%s[MGT]i? *$` $number $number) $model)) -}}
{{- fail (printf "The GPU model %q in controller.referenceModel or poolModels is not NAME=TFLOPS/VRAM. Write it as in MyGPU=100/24Gi, with a unit for the VRAM." $model) -}}
{{- end -}}
{{- $known := $sized -}}
{{- $words := contains "," $model | ternary list (without (regexFindAll "[a-z0-9]+" (lower $model) -1) "nvidia") -}}
{{- range $.Files.Lines "files/models.txt" -}}
{{- $name := regexFindAll "[a-z0-9]+" . -1 | uniq -}}
{{- $known = or $known (and (has (regexFind "[a-z]*[0-9][a-z0-9]*" .) $words) (eq (len $name) (concat $name $words | uniq | len))) -}}
{{- end -}}
{{- if not $known -}}
{{- fail (printf "The GPU model %q in controller.referenceModel or poolModels is not in the catalogue. Name one such as H100, A100 or T4, or give its TFlops and VRAM, as in MyGPU=100/24Gi." $model) -}}
{{- end -}}
{{- end -}}

{{- if gt (len .Values.controller.gpuResources) 32 -}}
{{- fail (printf "controller.gpuResources has %d names, and the limit is 32. Keep those that your nodes offer." (len .Values.controller.gpuResources)) -}}
{{- end -}}
{{- range .Values.controller.gpuResources -}}
{{- $label := `[a-z0-9]([-a-z0-9]*[a-z0-9])?` -}}
{{- $qualified := regexMatch (printf `^%[1]s(\.%[1]s)*/[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?$` $label) . -}}
{{- if or (not $qualified) (gt (splitList "/" . | first | len) 253) -}}
{{- fail (printf "%q in controller.gpuResources is not the name of an extended resource. Write one name with its domain in each item, such as nvidia.com/A100." (trunc 400 .)) -}}
{{- end -}}
{{- if has . ($.Files.Lines "files/share-resources.txt") -}}
{{- fail (printf "%s in controller.gpuResources is a key of GPU shares, which Quotient reads already. Leave it out." .) -}}
{{- end -}}
{{- end -}}
