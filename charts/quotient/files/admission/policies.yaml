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
      once a pod exists; only the TFlops and VRAM of a pod that Quotient admitted
      can, so create a new pod instead'
    reason: Forbidden
  - expression: size(variables.misspelt) == 0
    messageExpression: variables.misspelt[0] + ' is not a key of Quotient; a pod is
      resized with quotient.dev/tflops-request, quotient.dev/vram-request, quotient.dev/tflops-limit,
      quotient.dev/vram-limit'
    reason: Forbidden
  variables:
  - expression: |
      [
        'gpu-fraction',
        'gpu-fraction-container-name',
        'gpu-fraction-num-devices',
        'gpu-memory',
        'hami.io/gpu-scheduler-policy',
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
        'tensor-fusion.ai/workload-profile',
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
      request.?subResource.orValue('') == '' && 'quotient.dev/claims' in oldObject.metadata.?annotations.orValue({}) && (
        ['quotient.dev/tflops-request', 'quotient.dev/vram-request', 'quotient.dev/tflops-limit', 'quotient.dev/vram-limit'].exists(k,
          object.metadata.?annotations[?k] != oldObject.metadata.?annotations[?k]) ||
        size(oldObject.spec.?schedulingGates.orValue([])) > 0 && size(object.spec.?schedulingGates.orValue([])) == 0)
    name: checked
  - expression: |
      (variables.checked ? ['quotient.dev/tflops-request', 'quotient.dev/vram-request', 'quotient.dev/tflops-limit', 'quotient.dev/vram-limit', 'quotient.dev/claims'] : []) +
      (request.userInfo.username == 'system:serviceaccount:quotient-system:quotient-scheduler' ? ['quotient.dev/allocation'] : [])
    name: open
  - expression: |
      (variables.fixed + variables.pluginKeys).filter(k, variables.after[?k] != variables.before[?k] && !(k in variables.open)) +
      ['tensor-fusion.ai/enabled'].filter(k, object.metadata.?labels[?k] != oldObject.metadata.?labels[?k])
    name: changed
  - expression: variables.after.filter(k, k.matches('^quotient[.]dev/(?i:vram|tflop)')
      && !(k in variables.fixed) && !(k in variables.before))
    name: misspelt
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
        'hami.io/gpu-scheduler-policy',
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
        'tensor-fusion.ai/workload-profile',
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quotient-agents
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: request.userInfo.username == 'system:serviceaccount:quotient-system:quotient-agent'
    name: is-a-node-agent
  matchConstraints:
    matchPolicy: Exact
    resourceRules:
    - apiGroups:
      - quotient.dev
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - gpunodes
      - gpunodes/status
    - apiGroups:
      - coordination.k8s.io
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      resources:
      - leases
    - apiGroups:
      - events.k8s.io
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      resources:
      - events
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - nodes/status
      - pods/status
  validations:
  - expression: |
      variables.node != ''
    message: a node agent needs a token that is bound to its pod, since only that
      names its node
    reason: Forbidden
  - expression: |
      request.resource.resource != 'gpunodes' ||
      variables.after.metadata.name == variables.node
    message: a node agent may write only its own node's GPUNode
    reason: Forbidden
  - expression: |
      request.resource.resource != 'leases' ||
      variables.after.metadata.name == 'agent.' + variables.node
    message: a node agent may renew only its own node's lease
    reason: Forbidden
  - expression: |
      request.resource.resource != 'events' ||
      variables.node.startsWith(variables.after.reportingInstance) && size(variables.after.reportingInstance) == (size(variables.node) < 128 ? size(variables.node) : 128) &&
      (variables.after.regarding.kind == 'Pod' || variables.after.regarding.kind == 'Node' && variables.after.regarding.name == variables.node)
    message: a node agent may report events only as its own node, and about no other
    reason: Forbidden
  - expression: |
      request.resource.resource != 'nodes' ||
      variables.after.metadata.name == variables.node &&
      ['labels', 'annotations', 'finalizers', 'ownerReferences'].all(k, variables.after.metadata[?k] == variables.before.metadata[?k]) &&
      [variables.after.status, variables.before.status].all(s, s.all(k, k in ['capacity', 'allocatable'] || variables.after.status[?k] == variables.before.status[?k])) &&
      ['capacity', 'allocatable'].all(f, variables.after.status[?f].orValue({}).all(k, variables.after.status[f][?k] == variables.before.status[f][?k]) &&
        variables.before.status[?f].orValue({}).all(k, k in variables.after.status[?f].orValue({}) || k in variables.gpuResources && variables.before.status[f][k] == '0'))
    message: a node agent may change only its own Node, and only to remove a GPU resource
      that is 0
    reason: Forbidden
  - expression: |
      request.resource.resource != 'pods' ||
      variables.before.spec.?nodeName.orValue('') == variables.node &&
      ['labels', 'finalizers', 'ownerReferences'].all(k, variables.after.metadata[?k] == variables.before.metadata[?k]) &&
      [variables.after, variables.before].all(o, o.metadata.?annotations.orValue({}).all(k, k == 'quotient.dev/retry' || variables.after.metadata.?annotations[?k] == variables.before.metadata.?annotations[?k])) &&
      [variables.after.status, variables.before.status].all(s, s.all(k, k in ['phase', 'reason', 'message'] || variables.after.status[?k] == variables.before.status[?k])) &&
      variables.after.status.phase == 'Failed' &&
      ['quotient.dev/claims', 'quotient.dev/allocation'].exists(k, k in variables.before.metadata.?annotations.orValue({}))
    message: a node agent may change only the GPU pods of its own node, and only to
      fail them
    reason: Forbidden
  variables:
  - expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    name: node
  - expression: dyn(object)
    name: after
  - expression: dyn(oldObject)
    name: before
  - expression: '[''nvidia.com/priority'', ''volcano.sh/vgpu-memory-percentage'',
      ''volcano.sh/vgpu-cores'', ''nvidia.com/gpu'', ''nvidia.com/gpumem'', ''nvidia.com/gpumem-percentage'',
      ''nvidia.com/gpucores'', ''volcano.sh/vgpu-number'', ''volcano.sh/gpu-number'',
      ''volcano.sh/gpu-memory'', ''volcano.sh/vgpu-memory'', ''quotient.dev/tflops'',
      ''quotient.dev/vram'']'
    name: gpuResources
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quotient-agents
spec:
  policyName: quotient-agents
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quotient-controller
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: request.userInfo.username == 'system:serviceaccount:quotient-system:quotient-controller'
    name: quotients-controller
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - pods
  validations:
  - expression: |
      oldObject.spec.?schedulingGates.orValue([]).exists(g, g.name == 'quotient.dev/quota') &&
      object.spec.containers == oldObject.spec.containers && object.spec.?initContainers == oldObject.spec.?initContainers
    message: Quotient's controller may change only pods that wait in a queue, and
      not their containers
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quotient-controller
spec:
  policyName: quotient-controller
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quotient-visible-devices
spec:
  failurePolicy: Ignore
  matchConditions:
  - expression: request.operation == 'UPDATE' || !('quotient.dev/claims' in object.metadata.?annotations.orValue({}))
    name: not-checked-by-the-webhooks
  - expression: params.?spec.?enforcement.orValue('') != 'Warn'
    name: the-quota-is-enforced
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
      - pods
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - pods/ephemeralcontainers
  paramKind:
    apiVersion: quotient.dev/v1alpha1
    kind: GPUResourceQuota
  validations:
  - expression: size(variables.takers) == 0
    messageExpression: '''container "'' + variables.takers[0] + ''" sets NVIDIA_VISIBLE_DEVICES,
      which gives it GPUs that the quota of the namespace is not charged for; remove
      the variable and ask for GPUs in the resources of that container, for example
      with nvidia.com/gpu: 1, or set it to void if the container needs none'''
    reason: Forbidden
  variables:
  - expression: |
      request.operation == 'UPDATE' ?
      object.spec.?ephemeralContainers.orValue([]).filter(c, c.?env.orValue([]).exists(e, e.name == 'NVIDIA_VISIBLE_DEVICES' && (has(e.valueFrom) || !(e.?value.orValue('') in ['', 'void', 'none']))) &&
        !(c in oldObject.spec.?ephemeralContainers.orValue([]))).map(c, c.name) :
      (object.spec.containers + object.spec.?initContainers.orValue([])).filter(c, c.?env.orValue([]).exists(e, e.name == 'NVIDIA_VISIBLE_DEVICES' && (has(e.valueFrom) || !(e.?value.orValue('') in ['', 'void', 'none'])))).map(c, c.name)
    name: takers
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quotient-visible-devices
spec:
  paramRef:
    parameterNotFoundAction: Allow
    selector: {}
  policyName: quotient-visible-devices
  validationActions:
  - Deny
