# Generated from internal/registration by `make generate`. Do not edit.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quotient-claims
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: |
      object.metadata.?annotations.orValue({}) != oldObject.metadata.?annotations.orValue({}) ||
      object.metadata.?labels.orValue({}) != oldObject.metadata.?labels.orValue({})
    name: changes-annotations-or-labels
  matchConstraints:
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-system
        - quotient-system
      - key: quotient.dev/ignore
        operator: NotIn
        values:
        - "true"
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - pods
      - pods/status
  validations:
  - expression: size(variables.changed) == 0
    messageExpression: variables.changed[0] + ' cannot be added, changed or removed
      once a pod exists, since its GPU charge is fixed; create a new pod instead'
    reason: Forbidden
  variables:
  - expression: |
      [
        'gpu-fraction',
        'gpu-fraction-container-name',
        'gpu-fraction-num-devices',
        'gpu-memory',
        'hami.io/node-scheduler-policy',
        'nvidia.com/nouse-gputype',
        'nvidia.com/nouse-gpuuuid',
        'nvidia.com/numa-bind',
        'nvidia.com/use-gputype',
        'nvidia.com/use-gpuuuid',
        'nvidia.com/vgpu-mode',
        'quotient.dev/allocation',
        'quotient.dev/claims',
        'quotient.dev/containers',
        'quotient.dev/gpu-count',
        'quotient.dev/gpu-model',
        'quotient.dev/gpu-model-exclude',
        'quotient.dev/numa',
        'quotient.dev/placement',
        'quotient.dev/rdma',
        'quotient.dev/tflops-limit',
        'quotient.dev/tflops-request',
        'quotient.dev/vram-limit',
        'quotient.dev/vram-request',
        'tensor-fusion.ai/compute-percent-limit',
        'tensor-fusion.ai/compute-percent-request',
        'tensor-fusion.ai/container-gpu-count',
        'tensor-fusion.ai/dedicated-gpu',
        'tensor-fusion.ai/gpu-count',
        'tensor-fusion.ai/gpu-indices',
        'tensor-fusion.ai/gpu-model',
        'tensor-fusion.ai/inject-container',
        'tensor-fusion.ai/isolation',
        'tensor-fusion.ai/tflops-limit',
        'tensor-fusion.ai/tflops-request',
        'tensor-fusion.ai/vram-limit',
        'tensor-fusion.ai/vram-request',
        'volcano.sh/vgpu-mode',
        'volcano.sh/vgpu-nouse-gpuuuid',
        'volcano.sh/vgpu-use-gpuuuid'
      ]
    name: fixed
  - expression: object.metadata.?annotations.orValue({})
    name: after
  - expression: oldObject.metadata.?annotations.orValue({})
    name: before
  - expression: |
      'quotient.dev/claims' in variables.before && 'required-plugins.noderesource.dev' in variables.before ?
      variables.after.filter(k, k.startsWith('required-plugins.noderesource.dev')) + variables.before.filter(k, k.startsWith('required-plugins.noderesource.dev')) : []
    name: pluginKeys
  - expression: |
      (variables.fixed + variables.pluginKeys).filter(k, variables.after[?k] != variables.before[?k]) +
      ['tensor-fusion.ai/enabled'].filter(k, object.metadata.?labels[?k] != oldObject.metadata.?labels[?k])
    name: changed
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quotient-claims
spec:
  policyName: quotient-claims
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quotient-bindings
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: request.userInfo.username != 'system:serviceaccount:quotient-system:quotient-scheduler'
    name: not-quotients-scheduler
  matchConstraints:
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-system
        - quotient-system
      - key: quotient.dev/ignore
        operator: NotIn
        values:
        - "true"
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - CREATE
      resources:
      - pods/binding
      - bindings
  validations:
  - expression: |
      !object.metadata.?annotations.orValue({}).exists(k, k.startsWith('quotient.dev/') || k.startsWith('required-plugins.noderesource.dev') || k in variables.fixed) &&
      !object.metadata.?labels.orValue({}).exists(k, k in ['tensor-fusion.ai/enabled'])
    message: only Quotient's scheduler may send quotient.dev/ annotations or other
      GPU keys with a Binding; remove them
    reason: Forbidden
  variables:
  - expression: |
      [
        'gpu-fraction',
        'gpu-fraction-container-name',
        'gpu-fraction-num-devices',
        'gpu-memory',
        'hami.io/node-scheduler-policy',
        'nvidia.com/nouse-gputype',
        'nvidia.com/nouse-gpuuuid',
        'nvidia.com/numa-bind',
        'nvidia.com/use-gputype',
        'nvidia.com/use-gpuuuid',
        'nvidia.com/vgpu-mode',
        'quotient.dev/allocation',
        'quotient.dev/claims',
        'quotient.dev/containers',
        'quotient.dev/gpu-count',
        'quotient.dev/gpu-model',
        'quotient.dev/gpu-model-exclude',
        'quotient.dev/numa',
        'quotient.dev/placement',
        'quotient.dev/rdma',
        'quotient.dev/tflops-limit',
        'quotient.dev/tflops-request',
        'quotient.dev/vram-limit',
        'quotient.dev/vram-request',
        'tensor-fusion.ai/compute-percent-limit',
        'tensor-fusion.ai/compute-percent-request',
        'tensor-fusion.ai/container-gpu-count',
        'tensor-fusion.ai/dedicated-gpu',
        'tensor-fusion.ai/gpu-count',
        'tensor-fusion.ai/gpu-indices',
        'tensor-fusion.ai/gpu-model',
        'tensor-fusion.ai/inject-container',
        'tensor-fusion.ai/isolation',
        'tensor-fusion.ai/tflops-limit',
        'tensor-fusion.ai/tflops-request',
        'tensor-fusion.ai/vram-limit',
        'tensor-fusion.ai/vram-request',
        'volcano.sh/vgpu-mode',
        'volcano.sh/vgpu-nouse-gpuuuid',
        'volcano.sh/vgpu-use-gpuuuid'
      ]
    name: fixed
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quotient-bindings
spec:
  policyName: quotient-bindings
  validationActions:
  - Deny
