#!/usr/bin/env bash
# Usage: workloads.sh HELM
# Prints what config/default takes from the chart, with its default values.
set -euo pipefail

kubernetes=$(go list -m -f '{{.Version}}' k8s.io/api | sed 's/^v0/v1/')
echo '# Generated from charts/quotient by `make generate`. Do not edit.'
"$1" template quotient charts/quotient --namespace quotient-system --kube-version "$kubernetes" \
	--show-only=templates/{priority,openshift,self-signed,controller,scheduler,agent,mps}.yaml | grep -v -e '^# Source: ' -e '^$'
