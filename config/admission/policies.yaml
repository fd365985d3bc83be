# Generated from internal/manifests by `make generate`. Do not edit.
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
      can, so create a new pod instead [reason ImmutableField]'
    reason: Forbidden
  - expression: size(variables.misspelt) == 0
    messageExpression: variables.misspelt[0] + ' is not a key of Quotient; a pod is
      resized with quotient.dev/tflops-request, quotient.dev/vram-request, quotient.dev/tflops-limit,
      quotient.dev/vram-limit [reason MalformedRequest]'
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
        'volcano.sh/vgpu-use-gpuuuid',
        'quotient.dev/gang-size',
        'quotient.dev/gang',
        'quotient.dev/borrow'
      ]
    name: fixed
  - expression: object.metadata.?annotations.orValue({})
    name: after
  - expression: oldObject.metadata.?annotations.orValue({})
    name: before
  - expression: |
      'quotient.dev/claims' in variables.before && 'required-plugins.noderesource.dev' in variables.before ? ['required-plugins.noderesource.dev', 'required-plugins.noderesource.dev/pod'] +
      (object.spec.containers + object.spec.?initContainers.orValue([])).map(c, 'required-plugins.noderesource.dev/container.' + c.name) : []
    name: pluginKeys
  - expression: |
      request.?subResource.orValue('') == '' && 'quotient.dev/claims' in oldObject.metadata.?annotations.orValue({}) && (
        ['quotient.dev/tflops-request', 'quotient.dev/vram-request', 'quotient.dev/tflops-limit', 'quotient.dev/vram-limit'].exists(k,
          object.metadata.?annotations[?k] != oldObject.metadata.?annotations[?k]) ||
        size(oldObject.spec.?schedulingGates.orValue([])) > 0 && size(object.spec.?schedulingGates.orValue([])) == 0)
    name: checked
  - expression: |
      (variables.checked ? ['quotient.dev/tflops-request', 'quotient.dev/vram-request', 'quotient.dev/tflops-limit', 'quotient.dev/vram-limit', 'quotient.dev/claims', 'quotient.dev/borrowed'] : []) +
      (request.userInfo.username == 'system:serviceaccount:quotient-system:quotient-scheduler' ? ['quotient.dev/allocation'] : [])
    name: open
  - expression: 'request.userInfo.username == ''system:serviceaccount:quotient-system:quotient-controller''
      ? [] : [''quotient.dev/queued-at'', ''quotient.dev/released-for'', ''quotient.dev/borrowed'']'
    name: queueKeys
  - expression: |
      (variables.fixed + variables.pluginKeys + variables.queueKeys).filter(k, variables.after[?k] != variables.before[?k] && !(k in variables.open)) +
      ['tensor-fusion.ai/enabled'].filter(k, object.metadata.?labels[?k] != oldObject.metadata.?labels[?k])
    name: changed
  - expression: |
      size(variables.after) > 256 ? [] :
      variables.after.filter(k, k.matches('^quotient[.]dev/(?i:vram|tflop)') && !(k in variables.fixed) && !(k in variables.before))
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
      variables.ignored ? !['quotient.dev/claims', 'quotient.dev/allocation'].exists(k, k in variables.sent) :
      !(variables.fixed + ['required-plugins.noderesource.dev', 'required-plugins.noderesource.dev/pod']).exists(k, k in variables.sent) &&
      !['tensor-fusion.ai/enabled'].exists(k, k in object.metadata.?labels.orValue({})) &&
      (size(variables.sent) > 256 || !variables.sent.exists(k, k.startsWith('quotient.dev/') || k.startsWith('required-plugins.noderesource.dev')))
    message: only Quotient's scheduler may send quotient.dev/ annotations or other
      GPU keys with a Binding; remove them [reason MalformedRequest]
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
        'volcano.sh/vgpu-use-gpuuuid',
        'quotient.dev/gang-size',
        'quotient.dev/gang',
        'quotient.dev/borrow'
      ]
    name: fixed
  - expression: object.metadata.?annotations.orValue({})
    name: sent
  - expression: request.namespace in ['kube-system', 'quotient-system'] || namespaceObject.metadata.?labels[?'quotient.dev/ignore'].orValue('')
      == 'true'
    name: ignored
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
  name: quotient-allocations
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: |
      request.operation == 'CREATE' ? 'quotient.dev/allocation' in object.metadata.?annotations.orValue({}) :
      object.metadata.?annotations[?'quotient.dev/allocation'] != oldObject.metadata.?annotations[?'quotient.dev/allocation'] ||
      object.metadata.?annotations[?'quotient.dev/claims'] != oldObject.metadata.?annotations[?'quotient.dev/claims'] ||
      oldObject.?status.?phase.orValue('') in ['Succeeded', 'Failed'] && !(object.?status.?phase.orValue('') in ['Succeeded', 'Failed'])
    name: could-take-or-free-a-card
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      resources:
      - pods
      - pods/status
  validations:
  - expression: '!(request.operation == ''CREATE'')'
    message: a new pod cannot have the annotation quotient.dev/allocation, since only
      Quotient's scheduler hands out cards; remove it from the manifest, along with
      quotient.dev/claims and spec.nodeName [reason MalformedRequest]
    reason: Forbidden
  - expression: |
      request.operation == 'CREATE' || !variables.ignored || request.userInfo.username == 'system:serviceaccount:quotient-system:quotient-scheduler' ||
      !(object.metadata.?annotations[?'quotient.dev/allocation'] != oldObject.metadata.?annotations[?'quotient.dev/allocation'])
    message: quotient.dev/allocation cannot be added, changed or removed once a pod
      exists, even in a namespace that Quotient ignores; create a new pod instead
      [reason ImmutableField]
    reason: Forbidden
  - expression: |
      request.operation == 'CREATE' || !variables.ignored ||
      !(object.metadata.?annotations[?'quotient.dev/claims'] != oldObject.metadata.?annotations[?'quotient.dev/claims'])
    message: quotient.dev/claims cannot be added, changed or removed once a pod exists,
      even in a namespace that Quotient ignores; create a new pod instead [reason
      ImmutableField]
    reason: Forbidden
  - expression: |
      request.operation == 'CREATE' || !(oldObject.?status.?phase.orValue('') in ['Succeeded', 'Failed'] && !(object.?status.?phase.orValue('') in ['Succeeded', 'Failed'])) ||
      !('quotient.dev/claims' in object.metadata.?annotations.orValue({}) || !variables.ignored && (
      (has(dyn(object).metadata) && has(dyn(object).metadata.annotations) && (
        'quotient.dev/claims' in dyn(object).metadata.annotations ||
        ['gpu-fraction', 'gpu-memory', 'gpu-fraction-num-devices', 'quotient.dev/vram-request', 'quotient.dev/vram-limit', 'quotient.dev/tflops-request', 'quotient.dev/tflops-limit', 'quotient.dev/gpu-count', 'quotient.dev/gpu-model', 'quotient.dev/gpu-model-exclude', 'quotient.dev/containers', 'quotient.dev/allocation'].exists(k, k in dyn(object).metadata.annotations) ||
        size(dyn(object).metadata.annotations) <= 128 && dyn(object).metadata.annotations.exists(k, (k.startsWith('q') || k.startsWith('Q')) && k.matches('(?i)^(quotient[.]dev/|q[uo]+t+[ie]+nt?([.-][a-z]{2,3})?/(tflops|vram)[-_](request|limit)s?$)') &&
          !(k in ['quotient.dev/numa', 'quotient.dev/rdma', 'quotient.dev/placement', 'quotient.dev/gang-size', 'quotient.dev/gang', 'quotient.dev/retry', 'quotient.dev/borrow', 'quotient.dev/user'])))) ||
      (has(dyn(object).metadata) && has(dyn(object).metadata.labels) && (
        ('tensor-fusion.ai/enabled' in dyn(object).metadata.labels && dyn(object).metadata.labels['tensor-fusion.ai/enabled'].lowerAscii() == 'true') ||
        ['quotient.dev/vram-request', 'quotient.dev/vram-limit', 'quotient.dev/tflops-request', 'quotient.dev/tflops-limit', 'quotient.dev/gpu-count', 'quotient.dev/gpu-model', 'quotient.dev/gpu-model-exclude', 'quotient.dev/containers'].exists(k, k in dyn(object).metadata.labels))) ||
      (has(dyn(object).spec) && [has(dyn(object).spec.containers) && dyn(object).spec.containers != null ? dyn(object).spec.containers : [],
          has(dyn(object).spec.initContainers) ? dyn(object).spec.initContainers : []].exists(containers, containers.exists(c,
        has(c.resources) && has(c.resources.limits) && (size(c.resources.limits) > 64 || c.resources.limits.exists(k, k.contains('/') && (
          ((k in ['nvidia.com/gpu', 'nvidia.com/gpu.shared'] || k in ['nvidia.com/pgpu'] || k.startsWith('nvidia.com/mig-')) && string(c.resources.limits[k]) != '0') ||
          (k in ['nvidia.com/gpumem', 'nvidia.com/gpumem-percentage', 'nvidia.com/gpucores'] && !('nvidia.com/gpu' in c.resources.limits && string(c.resources.limits['nvidia.com/gpu']) == '0')) ||
          ((k in ['volcano.sh/vgpu-number', 'volcano.sh/gpu-number', 'volcano.sh/gpu-memory']) && string(c.resources.limits[k]) != '0') ||
          (k in ['volcano.sh/vgpu-memory'] && !('volcano.sh/vgpu-number' in c.resources.limits && string(c.resources.limits['volcano.sh/vgpu-number']) == '0')) ||
          ((k in ['aliyun.com/gpu-mem', 'aliyun.com/gpu-core.percentage']) && string(c.resources.limits[k]) != '0') ||
          ((k in ['koordinator.sh/gpu', 'koordinator.sh/gpu-core', 'koordinator.sh/gpu-memory', 'koordinator.sh/gpu-memory-ratio', 'koordinator.sh/gpu.shared']) && string(c.resources.limits[k]) != '0') ||
          (k in ['quotient.dev/tflops', 'quotient.dev/vram'] && !('nvidia.com/gpu' in c.resources.limits && string(c.resources.limits['nvidia.com/gpu']) == '0')) ||
          (k.startsWith('quotient.dev/') && !(k in ['quotient.dev/tflops', 'quotient.dev/vram']))))) ||
        has(c.resources) && has(c.resources.requests) && (size(c.resources.requests) > 64 || c.resources.requests.exists(k,
          k.startsWith('deviceclass.resource.kubernetes.io/') && string(c.resources.requests[k]) != '0' &&
          [k.substring(35)].exists(deviceClassName, deviceClassName in ['gpu.nvidia.com', 'mig.nvidia.com', 'vfio.gpu.nvidia.com']))))))
      ))
    message: a GPU pod that has Succeeded or Failed cannot take another phase, since
      its quota and its cards may have gone to other pods; create a new pod instead
      [reason ImmutableField]
    reason: Forbidden
  variables:
  - expression: request.namespace in ['kube-system', 'quotient-system'] || namespaceObject.metadata.?labels[?'quotient.dev/ignore'].orValue('')
      == 'true'
    name: ignored
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quotient-allocations
spec:
  policyName: quotient-allocations
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quotient-deletions
spec:
  failurePolicy: Ignore
  matchConditions:
  - expression: |
      params.?spec.?enforcement.orValue('') != 'Warn' && (
      request.operation == 'DELETE' ? (dyn(request.options).?gracePeriodSeconds.hasValue() && oldObject.spec.?nodeName.orValue('') != '' && oldObject.metadata.?deletionGracePeriodSeconds.orValue(-1) != 0 && (
        dyn(request.options).?gracePeriodSeconds.value() < oldObject.metadata.?deletionGracePeriodSeconds.orValue(-1) && oldObject.metadata.?deletionGracePeriodSeconds.orValue(-1) > 30 && oldObject.metadata.?deletionGracePeriodSeconds.orValue(-1) > oldObject.spec.?terminationGracePeriodSeconds.orValue(0) ||
        dyn(request.options).?gracePeriodSeconds.value() == 0 && oldObject.spec.?terminationGracePeriodSeconds.orValue(0) != 0 && (oldObject.spec.?terminationGracePeriodSeconds.orValue(0) > 30 ||
        [oldObject.spec.containers, oldObject.spec.?initContainers.orValue([])].exists(containers, containers.exists(c, c.?lifecycle.?postStart.hasValue() ||
          c.?livenessProbe.?terminationGracePeriodSeconds.orValue(0) > 30 || c.?startupProbe.?terminationGracePeriodSeconds.orValue(0) > 30)))) &&
      !(oldObject.?status.?phase.orValue('') in ['Succeeded', 'Failed']) && !(oldObject.?status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'False' && c.?reason.orValue('') == '' ||
        c.type == 'DisruptionTarget' && c.status == 'True' && c.?reason.orValue('') == 'DeletionByTaintManager')) && (has(oldObject.spec.resourceClaims) ||
      !(oldObject.spec.schedulerName == 'quotient' && 'quotient.dev/allocation' in oldObject.metadata.?annotations.orValue({})) && ('quotient.dev/claims' in oldObject.metadata.?annotations.orValue({}) || (
      (has(dyn(oldObject).metadata) && has(dyn(oldObject).metadata.annotations) && (
        'quotient.dev/claims' in dyn(oldObject).metadata.annotations ||
        ['gpu-fraction', 'gpu-memory', 'gpu-fraction-num-devices', 'quotient.dev/vram-request', 'quotient.dev/vram-limit', 'quotient.dev/tflops-request', 'quotient.dev/tflops-limit', 'quotient.dev/gpu-count', 'quotient.dev/gpu-model', 'quotient.dev/gpu-model-exclude', 'quotient.dev/containers', 'quotient.dev/allocation'].exists(k, k in dyn(oldObject).metadata.annotations) ||
        size(dyn(oldObject).metadata.annotations) <= 128 && dyn(oldObject).metadata.annotations.exists(k, (k.startsWith('q') || k.startsWith('Q')) && k.matches('(?i)^(quotient[.]dev/|q[uo]+t+[ie]+nt?([.-][a-z]{2,3})?/(tflops|vram)[-_](request|limit)s?$)') &&
          !(k in ['quotient.dev/numa', 'quotient.dev/rdma', 'quotient.dev/placement', 'quotient.dev/gang-size', 'quotient.dev/gang', 'quotient.dev/retry', 'quotient.dev/borrow', 'quotient.dev/user'])))) ||
      (has(dyn(oldObject).metadata) && has(dyn(oldObject).metadata.labels) && (
        ('tensor-fusion.ai/enabled' in dyn(oldObject).metadata.labels && dyn(oldObject).metadata.labels['tensor-fusion.ai/enabled'].lowerAscii() == 'true') ||
        ['quotient.dev/vram-request', 'quotient.dev/vram-limit', 'quotient.dev/tflops-request', 'quotient.dev/tflops-limit', 'quotient.dev/gpu-count', 'quotient.dev/gpu-model', 'quotient.dev/gpu-model-exclude', 'quotient.dev/containers'].exists(k, k in dyn(oldObject).metadata.labels))) ||
      (has(dyn(oldObject).spec) && [has(dyn(oldObject).spec.containers) && dyn(oldObject).spec.containers != null ? dyn(oldObject).spec.containers : [],
          has(dyn(oldObject).spec.initContainers) ? dyn(oldObject).spec.initContainers : []].exists(containers, containers.exists(c,
        has(c.resources) && has(c.resources.limits) && (size(c.resources.limits) > 64 || c.resources.limits.exists(k, k.contains('/') && (
          ((k in ['nvidia.com/gpu', 'nvidia.com/gpu.shared'] || k in ['nvidia.com/pgpu'] || k.startsWith('nvidia.com/mig-')) && string(c.resources.limits[k]) != '0') ||
          (k in ['nvidia.com/gpumem', 'nvidia.com/gpumem-percentage', 'nvidia.com/gpucores'] && !('nvidia.com/gpu' in c.resources.limits && string(c.resources.limits['nvidia.com/gpu']) == '0')) ||
          ((k in ['volcano.sh/vgpu-number', 'volcano.sh/gpu-number', 'volcano.sh/gpu-memory']) && string(c.resources.limits[k]) != '0') ||
          (k in ['volcano.sh/vgpu-memory'] && !('volcano.sh/vgpu-number' in c.resources.limits && string(c.resources.limits['volcano.sh/vgpu-number']) == '0')) ||
          ((k in ['aliyun.com/gpu-mem', 'aliyun.com/gpu-core.percentage']) && string(c.resources.limits[k]) != '0') ||
          ((k in ['koordinator.sh/gpu', 'koordinator.sh/gpu-core', 'koordinator.sh/gpu-memory', 'koordinator.sh/gpu-memory-ratio', 'koordinator.sh/gpu.shared']) && string(c.resources.limits[k]) != '0') ||
          (k in ['quotient.dev/tflops', 'quotient.dev/vram'] && !('nvidia.com/gpu' in c.resources.limits && string(c.resources.limits['nvidia.com/gpu']) == '0')) ||
          (k.startsWith('quotient.dev/') && !(k in ['quotient.dev/tflops', 'quotient.dev/vram']))))) ||
        has(c.resources) && has(c.resources.requests) && (size(c.resources.requests) > 64 || c.resources.requests.exists(k,
          k.startsWith('deviceclass.resource.kubernetes.io/') && string(c.resources.requests[k]) != '0' &&
          [k.substring(35)].exists(deviceClassName, deviceClassName in ['gpu.nvidia.com', 'mig.nvidia.com', 'vfio.gpu.nvidia.com']))))))
      )))) :
      ((oldObject.spec.?nodeName.orValue('') != '' && object.?status.?phase.orValue('') in ['Succeeded', 'Failed'] || object.?status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'False' && c.?reason.orValue('') == '' ||
        c.type == 'DisruptionTarget' && c.status == 'True' && c.?reason.orValue('') == 'DeletionByTaintManager')) &&
      !(oldObject.?status.?phase.orValue('') in ['Succeeded', 'Failed']) && !(oldObject.?status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'False' && c.?reason.orValue('') == '' ||
        c.type == 'DisruptionTarget' && c.status == 'True' && c.?reason.orValue('') == 'DeletionByTaintManager')) && (has(oldObject.spec.resourceClaims) ||
      !(oldObject.spec.schedulerName == 'quotient' && 'quotient.dev/allocation' in oldObject.metadata.?annotations.orValue({})) && ('quotient.dev/claims' in oldObject.metadata.?annotations.orValue({}) || (
      (has(dyn(oldObject).metadata) && has(dyn(oldObject).metadata.annotations) && (
        'quotient.dev/claims' in dyn(oldObject).metadata.annotations ||
        ['gpu-fraction', 'gpu-memory', 'gpu-fraction-num-devices', 'quotient.dev/vram-request', 'quotient.dev/vram-limit', 'quotient.dev/tflops-request', 'quotient.dev/tflops-limit', 'quotient.dev/gpu-count', 'quotient.dev/gpu-model', 'quotient.dev/gpu-model-exclude', 'quotient.dev/containers', 'quotient.dev/allocation'].exists(k, k in dyn(oldObject).metadata.annotations) ||
        size(dyn(oldObject).metadata.annotations) <= 128 && dyn(oldObject).metadata.annotations.exists(k, (k.startsWith('q') || k.startsWith('Q')) && k.matches('(?i)^(quotient[.]dev/|q[uo]+t+[ie]+nt?([.-][a-z]{2,3})?/(tflops|vram)[-_](request|limit)s?$)') &&
          !(k in ['quotient.dev/numa', 'quotient.dev/rdma', 'quotient.dev/placement', 'quotient.dev/gang-size', 'quotient.dev/gang', 'quotient.dev/retry', 'quotient.dev/borrow', 'quotient.dev/user'])))) ||
      (has(dyn(oldObject).metadata) && has(dyn(oldObject).metadata.labels) && (
        ('tensor-fusion.ai/enabled' in dyn(oldObject).metadata.labels && dyn(oldObject).metadata.labels['tensor-fusion.ai/enabled'].lowerAscii() == 'true') ||
        ['quotient.dev/vram-request', 'quotient.dev/vram-limit', 'quotient.dev/tflops-request', 'quotient.dev/tflops-limit', 'quotient.dev/gpu-count', 'quotient.dev/gpu-model', 'quotient.dev/gpu-model-exclude', 'quotient.dev/containers'].exists(k, k in dyn(oldObject).metadata.labels))) ||
      (has(dyn(oldObject).spec) && [has(dyn(oldObject).spec.containers) && dyn(oldObject).spec.containers != null ? dyn(oldObject).spec.containers : [],
          has(dyn(oldObject).spec.initContainers) ? dyn(oldObject).spec.initContainers : []].exists(containers, containers.exists(c,
        has(c.resources) && has(c.resources.limits) && (size(c.resources.limits) > 64 || c.resources.limits.exists(k, k.contains('/') && (
          ((k in ['nvidia.com/gpu', 'nvidia.com/gpu.shared'] || k in ['nvidia.com/pgpu'] || k.startsWith('nvidia.com/mig-')) && string(c.resources.limits[k]) != '0') ||
          (k in ['nvidia.com/gpumem', 'nvidia.com/gpumem-percentage', 'nvidia.com/gpucores'] && !('nvidia.com/gpu' in c.resources.limits && string(c.resources.limits['nvidia.com/gpu']) == '0')) ||
          ((k in ['volcano.sh/vgpu-number', 'volcano.sh/gpu-number', 'volcano.sh/gpu-memory']) && string(c.resources.limits[k]) != '0') ||
          (k in ['volcano.sh/vgpu-memory'] && !('volcano.sh/vgpu-number' in c.resources.limits && string(c.resources.limits['volcano.sh/vgpu-number']) == '0')) ||
          ((k in ['aliyun.com/gpu-mem', 'aliyun.com/gpu-core.percentage']) && string(c.resources.limits[k]) != '0') ||
          ((k in ['koordinator.sh/gpu', 'koordinator.sh/gpu-core', 'koordinator.sh/gpu-memory', 'koordinator.sh/gpu-memory-ratio', 'koordinator.sh/gpu.shared']) && string(c.resources.limits[k]) != '0') ||
          (k in ['quotient.dev/tflops', 'quotient.dev/vram'] && !('nvidia.com/gpu' in c.resources.limits && string(c.resources.limits['nvidia.com/gpu']) == '0')) ||
          (k.startsWith('quotient.dev/') && !(k in ['quotient.dev/tflops', 'quotient.dev/vram']))))) ||
        has(c.resources) && has(c.resources.requests) && (size(c.resources.requests) > 64 || c.resources.requests.exists(k,
          k.startsWith('deviceclass.resource.kubernetes.io/') && string(c.resources.requests[k]) != '0' &&
          [k.substring(35)].exists(deviceClassName, deviceClassName in ['gpu.nvidia.com', 'mig.nvidia.com', 'vfio.gpu.nvidia.com']))))))
      )))))
    name: ends-the-charge-early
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
      - DELETE
      resources:
      - pods
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - pods/status
  paramKind:
    apiVersion: quotient.dev/v1alpha1
    kind: GPUResourceQuota
  validations:
  - expression: request.operation != 'DELETE' || variables.operatesNodes
    message: this pod's containers could keep their devices and go on running uncharged,
      since the kubelet does not cut short a postStart hook or a grace period that
      has begun; delete the pod with --now rather than --force, and if it is already
      Terminating, wait for it or end its processes with kubectl exec. Anyone may
      force it once its node is NotReady, and an admin of Nodes at any time [reason
      PodStillRunning]
    reason: Forbidden
  - expression: request.operation != 'UPDATE' || variables.operatesNodes
    message: only its kubelet or an admin of Nodes may report that a GPU pod has ended
      or has lost its node, since its containers would go on running uncharged; delete
      the pod instead [reason PodStillRunning]
    reason: Forbidden
  variables:
  - expression: |
      request.userInfo.username == 'system:kube-controller-manager' ||
      request.userInfo.?groups.orValue([]).exists(g, g in ['system:nodes', 'system:serviceaccounts:kube-system']) ||
      authorizer.group('').resource('nodes').check('patch').allowed() ||
      authorizer.group('').resource('nodes').subresource('status').check('patch').allowed()
    name: operatesNodes
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quotient-deletions
spec:
  paramRef:
    parameterNotFoundAction: Allow
    selector: {}
  policyName: quotient-deletions
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quotient-evictions
spec:
  failurePolicy: Ignore
  matchConditions:
  - expression: |
      has(object.deleteOptions) && has(object.deleteOptions.gracePeriodSeconds) && params.metadata.name == request.name &&
      object.deleteOptions.?gracePeriodSeconds.hasValue() && params.spec.?nodeName.orValue('') != '' && params.metadata.?deletionGracePeriodSeconds.orValue(-1) != 0 && (
        object.deleteOptions.?gracePeriodSeconds.value() < params.metadata.?deletionGracePeriodSeconds.orValue(-1) && params.metadata.?deletionGracePeriodSeconds.orValue(-1) > 30 && params.metadata.?deletionGracePeriodSeconds.orValue(-1) > params.spec.?terminationGracePeriodSeconds.orValue(0) ||
        object.deleteOptions.?gracePeriodSeconds.value() == 0 && params.spec.?terminationGracePeriodSeconds.orValue(0) != 0 && (params.spec.?terminationGracePeriodSeconds.orValue(0) > 30 ||
        [params.spec.containers, params.spec.?initContainers.orValue([])].exists(containers, containers.exists(c, c.?lifecycle.?postStart.hasValue() ||
          c.?livenessProbe.?terminationGracePeriodSeconds.orValue(0) > 30 || c.?startupProbe.?terminationGracePeriodSeconds.orValue(0) > 30)))) &&
      !(params.?status.?phase.orValue('') in ['Succeeded', 'Failed']) && !(params.?status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'False' && c.?reason.orValue('') == '' ||
        c.type == 'DisruptionTarget' && c.status == 'True' && c.?reason.orValue('') == 'DeletionByTaintManager')) && (has(params.spec.resourceClaims) ||
      !(params.spec.schedulerName == 'quotient' && 'quotient.dev/allocation' in params.metadata.?annotations.orValue({})) && ('quotient.dev/claims' in params.metadata.?annotations.orValue({}) || (
      (has(dyn(params).metadata) && has(dyn(params).metadata.annotations) && (
        'quotient.dev/claims' in dyn(params).metadata.annotations ||
        ['gpu-fraction', 'gpu-memory', 'gpu-fraction-num-devices', 'quotient.dev/vram-request', 'quotient.dev/vram-limit', 'quotient.dev/tflops-request', 'quotient.dev/tflops-limit', 'quotient.dev/gpu-count', 'quotient.dev/gpu-model', 'quotient.dev/gpu-model-exclude', 'quotient.dev/containers', 'quotient.dev/allocation'].exists(k, k in dyn(params).metadata.annotations) ||
        size(dyn(params).metadata.annotations) <= 128 && dyn(params).metadata.annotations.exists(k, (k.startsWith('q') || k.startsWith('Q')) && k.matches('(?i)^(quotient[.]dev/|q[uo]+t+[ie]+nt?([.-][a-z]{2,3})?/(tflops|vram)[-_](request|limit)s?$)') &&
          !(k in ['quotient.dev/numa', 'quotient.dev/rdma', 'quotient.dev/placement', 'quotient.dev/gang-size', 'quotient.dev/gang', 'quotient.dev/retry', 'quotient.dev/borrow', 'quotient.dev/user'])))) ||
      (has(dyn(params).metadata) && has(dyn(params).metadata.labels) && (
        ('tensor-fusion.ai/enabled' in dyn(params).metadata.labels && dyn(params).metadata.labels['tensor-fusion.ai/enabled'].lowerAscii() == 'true') ||
        ['quotient.dev/vram-request', 'quotient.dev/vram-limit', 'quotient.dev/tflops-request', 'quotient.dev/tflops-limit', 'quotient.dev/gpu-count', 'quotient.dev/gpu-model', 'quotient.dev/gpu-model-exclude', 'quotient.dev/containers'].exists(k, k in dyn(params).metadata.labels))) ||
      (has(dyn(params).spec) && [has(dyn(params).spec.containers) && dyn(params).spec.containers != null ? dyn(params).spec.containers : [],
          has(dyn(params).spec.initContainers) ? dyn(params).spec.initContainers : []].exists(containers, containers.exists(c,
        has(c.resources) && has(c.resources.limits) && (size(c.resources.limits) > 64 || c.resources.limits.exists(k, k.contains('/') && (
          ((k in ['nvidia.com/gpu', 'nvidia.com/gpu.shared'] || k in ['nvidia.com/pgpu'] || k.startsWith('nvidia.com/mig-')) && string(c.resources.limits[k]) != '0') ||
          (k in ['nvidia.com/gpumem', 'nvidia.com/gpumem-percentage', 'nvidia.com/gpucores'] && !('nvidia.com/gpu' in c.resources.limits && string(c.resources.limits['nvidia.com/gpu']) == '0')) ||
          ((k in ['volcano.sh/vgpu-number', 'volcano.sh/gpu-number', 'volcano.sh/gpu-memory']) && string(c.resources.limits[k]) != '0') ||
          (k in ['volcano.sh/vgpu-memory'] && !('volcano.sh/vgpu-number' in c.resources.limits && string(c.resources.limits['volcano.sh/vgpu-number']) == '0')) ||
          ((k in ['aliyun.com/gpu-mem', 'aliyun.com/gpu-core.percentage']) && string(c.resources.limits[k]) != '0') ||
          ((k in ['koordinator.sh/gpu', 'koordinator.sh/gpu-core', 'koordinator.sh/gpu-memory', 'koordinator.sh/gpu-memory-ratio', 'koordinator.sh/gpu.shared']) && string(c.resources.limits[k]) != '0') ||
          (k in ['quotient.dev/tflops', 'quotient.dev/vram'] && !('nvidia.com/gpu' in c.resources.limits && string(c.resources.limits['nvidia.com/gpu']) == '0')) ||
          (k.startsWith('quotient.dev/') && !(k in ['quotient.dev/tflops', 'quotient.dev/vram']))))) ||
        has(c.resources) && has(c.resources.requests) && (size(c.resources.requests) > 64 || c.resources.requests.exists(k,
          k.startsWith('deviceclass.resource.kubernetes.io/') && string(c.resources.requests[k]) != '0' &&
          [k.substring(35)].exists(deviceClassName, deviceClassName in ['gpu.nvidia.com', 'mig.nvidia.com', 'vfio.gpu.nvidia.com']))))))
      )))
    name: ends-the-charge-early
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
      - pods/eviction
  paramKind:
    apiVersion: v1
    kind: Pod
  validations:
  - expression: variables.operatesNodes
    message: this pod's containers could keep their devices and go on running uncharged,
      since the kubelet does not cut short a postStart hook or a grace period that
      has begun; delete the pod with --now rather than --force, and if it is already
      Terminating, wait for it or end its processes with kubectl exec. Anyone may
      force it once its node is NotReady, and an admin of Nodes at any time [reason
      PodStillRunning]
    reason: Forbidden
  variables:
  - expression: |
      request.userInfo.username == 'system:kube-controller-manager' ||
      request.userInfo.?groups.orValue([]).exists(g, g in ['system:nodes', 'system:serviceaccounts:kube-system']) ||
      authorizer.group('').resource('nodes').check('patch').allowed() ||
      authorizer.group('').resource('nodes').subresource('status').check('patch').allowed()
    name: operatesNodes
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quotient-evictions
spec:
  paramRef:
    parameterNotFoundAction: Allow
    selector: {}
  policyName: quotient-evictions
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
  - expression: request.userInfo.username in ['system:serviceaccount:quotient-system:quotient-agent',
      'system:serviceaccount:quotient-system:quotient-observer']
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
      request.resource.resource != 'gpunodes' ||
      (request.userInfo.username != 'system:serviceaccount:quotient-system:quotient-observer' || request.operation == 'CREATE' || variables.after.?status.?observed.orValue(false))
    message: an observer may only write a status that is marked as observed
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
      object.spec.containers == oldObject.spec.containers && object.spec.?initContainers == oldObject.spec.?initContainers ||
      has(oldObject.spec.resourceClaims) && !has(oldObject.spec.nodeName) && object.spec == oldObject.spec &&
      object.metadata.?labels == oldObject.metadata.?labels && object.metadata.?finalizers == oldObject.metadata.?finalizers &&
      object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
      [object, oldObject].all(o, o.metadata.?annotations.orValue({}).all(k,
        k == 'quotient.dev/retry' || object.metadata.?annotations[?k] == oldObject.metadata.?annotations[?k]))
      ||
      object.spec == oldObject.spec &&
      object.metadata.?labels == oldObject.metadata.?labels && object.metadata.?finalizers == oldObject.metadata.?finalizers &&
      object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
      [object, oldObject].all(o, o.metadata.?annotations.orValue({}).all(k,
        k == 'quotient.dev/borrowed' || object.metadata.?annotations[?k] == oldObject.metadata.?annotations[?k]))
      ||
      object.spec == oldObject.spec && object.metadata.?annotations == oldObject.metadata.?annotations &&
      object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
      oldObject.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'Job' && o.?controller.orValue(false)) &&
      object.metadata.?finalizers.orValue([]).filter(f, f != 'batch.kubernetes.io/job-tracking') ==
        oldObject.metadata.?finalizers.orValue([]).filter(f, f != 'batch.kubernetes.io/job-tracking') &&
      object.metadata.?labels[?'quotient.dev/evicting'].hasValue() != ('batch.kubernetes.io/job-tracking' in object.metadata.?finalizers.orValue([])) &&
      [object, oldObject].all(o, o.metadata.?labels.orValue({}).all(k,
        k == 'quotient.dev/evicting' || object.metadata.?labels[?k] == oldObject.metadata.?labels[?k]))
    message: Quotient's controller may change only pods that wait in a queue, and
      not their containers, the mark of a borrower, and the tracking finalizer of
      a Job's pod that it evicts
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
      with nvidia.com/gpu: 1, or set it to void if the container needs none [reason
      MalformedRequest]'''
    reason: Forbidden
  variables:
  - expression: |
      request.operation == 'UPDATE' ?
      object.spec.?ephemeralContainers.orValue([]).filter(c, c.?env.orValue([]).exists(e, e.name == 'NVIDIA_VISIBLE_DEVICES' && (has(e.valueFrom) || !(e.?value.orValue('') in ['', 'void', 'none']))) &&
        !(params.metadata.name == 'team.quotient.dev' && c.?securityContext.?privileged.orValue(false)) &&
        !(c in oldObject.spec.?ephemeralContainers.orValue([]))).map(c, c.name) :
      (object.spec.containers + object.spec.?initContainers.orValue([])).filter(c, c.?env.orValue([]).exists(e, e.name == 'NVIDIA_VISIBLE_DEVICES' && (has(e.valueFrom) || !(e.?value.orValue('') in ['', 'void', 'none']))) &&
        !(params.metadata.name == 'team.quotient.dev' && c.?securityContext.?privileged.orValue(false))).map(c, c.name)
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quotient-resourceclaims
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: |
      object.?spec.?devices.?requests.orValue([]).exists(r,
        has(r.exactly) && r.exactly.deviceClassName in ['gpu.nvidia.com', 'mig.nvidia.com', 'vfio.gpu.nvidia.com'] ||
        r.?firstAvailable.orValue([]).exists(s, s.deviceClassName in ['gpu.nvidia.com', 'mig.nvidia.com', 'vfio.gpu.nvidia.com']))
    name: names-a-gpu-class
  matchConstraints:
    resourceRules:
    - apiGroups:
      - resource.k8s.io
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      resources:
      - resourceclaims
  validations:
  - expression: |
      !(request.operation == 'CREATE') || !('resource.kubernetes.io/extended-resource-claim' in object.metadata.?annotations.orValue({})) || (request.userInfo.username in ['system:kube-scheduler', 'system:serviceaccount:quotient-system:quotient-scheduler'] ||
        authorizer.group('').resource('pods').subresource('binding').namespace(request.namespace).check('create').allowed() &&
        !authorizer.group('').resource('pods').namespace(request.namespace).check('create').allowed())
    message: only a scheduler may create a claim for GPUs with the annotation resource.kubernetes.io/extended-resource-claim,
      since such a claim is charged to its pod; remove it from the claim or its template
      [reason MalformedRequest]
    reason: Forbidden
  - expression: |
      request.operation == 'CREATE' || !('resource.kubernetes.io/extended-resource-claim' in object.metadata.?annotations.orValue({})) ||
      object.metadata.annotations['resource.kubernetes.io/extended-resource-claim'] == oldObject.metadata.?annotations[?'resource.kubernetes.io/extended-resource-claim'].orValue('') &&
      object.metadata.?ownerReferences.orValue([]).all(o, oldObject.metadata.?ownerReferences.orValue([]).exists(before, before.uid == o.uid))
    message: the annotation resource.kubernetes.io/extended-resource-claim cannot
      be added to a claim for GPUs, and a claim that has it cannot get another owner
      [reason ImmutableField]
    reason: Forbidden
  - expression: |
      request.operation == 'CREATE' || !oldObject.?status.?allocation.hasValue() || !('resource.kubernetes.io/delete-protection' in oldObject.metadata.?finalizers.orValue([])) ||
      'resource.kubernetes.io/delete-protection' in object.metadata.?finalizers.orValue([]) ||
      authorizer.group('resource.k8s.io').resource('resourceclaims').subresource('status').namespace(request.namespace).check('update').allowed()
    message: the finalizer resource.kubernetes.io/delete-protection cannot be removed
      while the claim holds a GPU, since its pods would keep that GPU uncharged; delete
      those pods, and Kubernetes removes it [reason ImmutableField]
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quotient-resourceclaims
spec:
  policyName: quotient-resourceclaims
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quotient-team-gates
spec:
  failurePolicy: Ignore
  matchConditions:
  - expression: |
      request.userInfo.username != 'system:serviceaccount:quotient-system:quotient-controller' &&
      oldObject.spec.?schedulingGates.orValue([]).exists(g, g.name == 'quotient.dev/quota') &&
      !object.spec.?schedulingGates.orValue([]).exists(g, g.name == 'quotient.dev/quota')
    name: another-lifts-the-gate
  - expression: params.metadata.name == 'team.quotient.dev'
    name: the-quota-is-a-teams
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
  paramKind:
    apiVersion: quotient.dev/v1alpha1
    kind: GPUResourceQuota
  validations:
  - expression: |
      authorizer.group('quotient.dev').resource('gpuresourcequotas').namespace(request.namespace).check('update').allowed() ||
      authorizer.group('quotient.dev').resource('gputeams').check('update').allowed()
    message: the namespace belongs to a team, so only Quotient and a quota admin may
      remove the scheduling gate quotient.dev/quota; kubectl quotient explain says
      what the pod waits for [reason GateIsTeams]
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quotient-team-gates
spec:
  paramRef:
    parameterNotFoundAction: Allow
    selector: {}
  policyName: quotient-team-gates
  validationActions:
  - Deny
