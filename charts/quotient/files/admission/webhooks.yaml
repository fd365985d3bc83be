# Generated from internal/manifests by `make generate`. Do not edit.
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  annotations:
    admissions.enforcer/disabled: "true"
  name: quotient
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: quotient-webhook
      namespace: quotient-system
      path: /mutate-pod
  failurePolicy: Fail
  matchConditions:
  - expression: |
      (has(object.metadata) && has(object.metadata.annotations) && (
        'quotient.dev/claims' in object.metadata.annotations ||
        ['gpu-fraction', 'gpu-memory', 'gpu-fraction-num-devices', 'quotient.dev/vram-request', 'quotient.dev/vram-limit', 'quotient.dev/tflops-request', 'quotient.dev/tflops-limit', 'quotient.dev/gpu-count', 'quotient.dev/gpu-model', 'quotient.dev/gpu-model-exclude', 'quotient.dev/containers', 'quotient.dev/allocation'].exists(k, k in object.metadata.annotations) ||
        size(object.metadata.annotations) <= 128 && object.metadata.annotations.exists(k, (k.startsWith('q') || k.startsWith('Q')) && k.matches('(?i)^(quotient[.]dev/|q[uo]+t+[ie]+nt?([.-][a-z]{2,3})?/(tflops|vram)[-_](request|limit)s?$)') &&
          !(k in ['quotient.dev/numa', 'quotient.dev/rdma', 'quotient.dev/placement', 'quotient.dev/gang-size', 'quotient.dev/gang', 'quotient.dev/retry', 'quotient.dev/borrow', 'quotient.dev/user'])))) ||
      (has(object.metadata) && has(object.metadata.labels) && (
        ('tensor-fusion.ai/enabled' in object.metadata.labels && object.metadata.labels['tensor-fusion.ai/enabled'].lowerAscii() == 'true') ||
        ['quotient.dev/vram-request', 'quotient.dev/vram-limit', 'quotient.dev/tflops-request', 'quotient.dev/tflops-limit', 'quotient.dev/gpu-count', 'quotient.dev/gpu-model', 'quotient.dev/gpu-model-exclude', 'quotient.dev/containers'].exists(k, k in object.metadata.labels))) ||
      (has(object.spec) && [has(object.spec.containers) && object.spec.containers != null ? object.spec.containers : [],
          has(object.spec.initContainers) ? object.spec.initContainers : []].exists(containers, containers.exists(c,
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
    name: asks-for-a-gpu
  name: mutate-pod.quotient.dev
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
  reinvocationPolicy: IfNeeded
  rules:
  - apiGroups:
    - ""
    apiVersions:
    - v1
    operations:
    - CREATE
    resources:
    - pods
  sideEffects: None
  timeoutSeconds: 10
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: quotient-webhook
      namespace: quotient-system
      path: /reapply-pod
  failurePolicy: Ignore
  matchConditions:
  - expression: |
      'quotient.dev/claims' in oldObject.metadata.?annotations.orValue({}) && (
        object.spec.?nodeName != oldObject.spec.?nodeName ||
        object.spec.?terminationGracePeriodSeconds != oldObject.spec.?terminationGracePeriodSeconds ||
        object.spec.?affinity != oldObject.spec.?affinity && (size(oldObject.spec.?schedulingGates.orValue([])) == 0 ||
          object.spec.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution != oldObject.spec.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution) ||
        object.spec.containers.map(c, c.?env) != oldObject.spec.containers.map(c, c.?env) ||
        object.spec.?initContainers.orValue([]).map(c, c.?env) != oldObject.spec.?initContainers.orValue([]).map(c, c.?env) ||
        oldObject.spec.schedulerName == 'quotient' && (
          object.spec.schedulerName != oldObject.spec.schedulerName ||
          'quotient.dev/managed' in oldObject.spec.?nodeSelector.orValue({}) && !('quotient.dev/managed' in object.spec.?nodeSelector.orValue({})) ||
          oldObject.spec.?tolerations.orValue([]).exists(t, t.?key.orValue('') == 'nvidia.com/gpu' && !(t in object.spec.?tolerations.orValue([]))) ||
          (['', '/pod'] + (oldObject.spec.containers + oldObject.spec.?initContainers.orValue([])).map(c, '/container.' + c.name)).exists(scope,
            object.metadata.?annotations[?'required-plugins.noderesource.dev' + scope] != oldObject.metadata.?annotations[?'required-plugins.noderesource.dev' + scope])))
    name: undoes-a-rewrite
  name: reapply-pod.quotient.dev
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
  rules:
  - apiGroups:
    - ""
    apiVersions:
    - v1
    operations:
    - UPDATE
    resources:
    - pods
  sideEffects: None
  timeoutSeconds: 10
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: quotient-webhook
      namespace: quotient-system
      path: /mutate-pod-update
  failurePolicy: Fail
  matchConditions:
  - expression: |
      'quotient.dev/claims' in oldObject.metadata.?annotations.orValue({}) && (
        ['quotient.dev/tflops-request', 'quotient.dev/vram-request', 'quotient.dev/tflops-limit', 'quotient.dev/vram-limit'].exists(k,
          object.metadata.?annotations[?k] != oldObject.metadata.?annotations[?k]) ||
        size(oldObject.spec.?schedulingGates.orValue([])) > 0 && size(object.spec.?schedulingGates.orValue([])) == 0)
    name: lifts-the-gate-or-resizes
  name: mutate-pod-update.quotient.dev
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
  rules:
  - apiGroups:
    - ""
    apiVersions:
    - v1
    operations:
    - UPDATE
    resources:
    - pods
  sideEffects: None
  timeoutSeconds: 10
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  annotations:
    admissions.enforcer/disabled: "true"
  name: quotient
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: quotient-webhook
      namespace: quotient-system
      path: /validate-pod
  failurePolicy: Fail
  matchConditions:
  - expression: |
      (has(object.metadata) && has(object.metadata.annotations) && (
        'quotient.dev/claims' in object.metadata.annotations ||
        ['gpu-fraction', 'gpu-memory', 'gpu-fraction-num-devices', 'quotient.dev/vram-request', 'quotient.dev/vram-limit', 'quotient.dev/tflops-request', 'quotient.dev/tflops-limit', 'quotient.dev/gpu-count', 'quotient.dev/gpu-model', 'quotient.dev/gpu-model-exclude', 'quotient.dev/containers', 'quotient.dev/allocation'].exists(k, k in object.metadata.annotations) ||
        size(object.metadata.annotations) <= 128 && object.metadata.annotations.exists(k, (k.startsWith('q') || k.startsWith('Q')) && k.matches('(?i)^(quotient[.]dev/|q[uo]+t+[ie]+nt?([.-][a-z]{2,3})?/(tflops|vram)[-_](request|limit)s?$)') &&
          !(k in ['quotient.dev/numa', 'quotient.dev/rdma', 'quotient.dev/placement', 'quotient.dev/gang-size', 'quotient.dev/gang', 'quotient.dev/retry', 'quotient.dev/borrow', 'quotient.dev/user'])))) ||
      (has(object.metadata) && has(object.metadata.labels) && (
        ('tensor-fusion.ai/enabled' in object.metadata.labels && object.metadata.labels['tensor-fusion.ai/enabled'].lowerAscii() == 'true') ||
        ['quotient.dev/vram-request', 'quotient.dev/vram-limit', 'quotient.dev/tflops-request', 'quotient.dev/tflops-limit', 'quotient.dev/gpu-count', 'quotient.dev/gpu-model', 'quotient.dev/gpu-model-exclude', 'quotient.dev/containers'].exists(k, k in object.metadata.labels))) ||
      (has(object.spec) && [has(object.spec.containers) && object.spec.containers != null ? object.spec.containers : [],
          has(object.spec.initContainers) ? object.spec.initContainers : []].exists(containers, containers.exists(c,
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
    name: asks-for-a-gpu
  name: validate-pod.quotient.dev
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
  rules:
  - apiGroups:
    - ""
    apiVersions:
    - v1
    operations:
    - CREATE
    resources:
    - pods
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: quotient-webhook
      namespace: quotient-system
      path: /validate-gpuresourcequota
  failurePolicy: Fail
  name: validate-quota.quotient.dev
  rules:
  - apiGroups:
    - quotient.dev
    apiVersions:
    - v1alpha1
    operations:
    - CREATE
    - UPDATE
    resources:
    - gpuresourcequotas
  sideEffects: None
  timeoutSeconds: 10
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: quotient-webhook
      namespace: quotient-system
      path: /validate-pod-update
  failurePolicy: Fail
  matchConditions:
  - expression: |
      'quotient.dev/claims' in oldObject.metadata.?annotations.orValue({}) && (
        ['quotient.dev/tflops-request', 'quotient.dev/vram-request', 'quotient.dev/tflops-limit', 'quotient.dev/vram-limit'].exists(k,
          object.metadata.?annotations[?k] != oldObject.metadata.?annotations[?k]) ||
        size(oldObject.spec.?schedulingGates.orValue([])) > 0 && size(object.spec.?schedulingGates.orValue([])) == 0)
    name: lifts-the-gate-or-resizes
  name: validate-pod-update.quotient.dev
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
  rules:
  - apiGroups:
    - ""
    apiVersions:
    - v1
    operations:
    - UPDATE
    resources:
    - pods
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: quotient-webhook
      namespace: quotient-system
      path: /validate-resourceclaim
  failurePolicy: Fail
  matchConditions:
  - expression: |
      object.?spec.?devices.?requests.orValue([]).exists(r,
        has(r.exactly) && r.exactly.deviceClassName in ['gpu.nvidia.com', 'mig.nvidia.com', 'vfio.gpu.nvidia.com'] ||
        r.?firstAvailable.orValue([]).exists(s, s.deviceClassName in ['gpu.nvidia.com', 'mig.nvidia.com', 'vfio.gpu.nvidia.com']))
    name: names-a-gpu-class
  - expression: |
      request.operation == 'CREATE' ? !('resource.kubernetes.io/extended-resource-claim' in object.metadata.?annotations.orValue({}) && (request.userInfo.username in ['system:kube-scheduler', 'system:serviceaccount:quotient-system:quotient-scheduler'] ||
        authorizer.group('').resource('pods').subresource('binding').namespace(request.namespace).check('create').allowed() &&
        !authorizer.group('').resource('pods').namespace(request.namespace).check('create').allowed())) :
      object.?status.?allocation.hasValue() && !oldObject.?status.?allocation.hasValue()
    name: creates-or-allocates
  name: validate-claim.quotient.dev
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
  rules:
  - apiGroups:
    - resource.k8s.io
    apiVersions:
    - v1
    operations:
    - CREATE
    resources:
    - resourceclaims
  - apiGroups:
    - resource.k8s.io
    apiVersions:
    - v1
    operations:
    - UPDATE
    resources:
    - resourceclaims/status
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: quotient-webhook
      namespace: quotient-system
      path: /validate-gputeam
  failurePolicy: Fail
  name: validate-team.quotient.dev
  rules:
  - apiGroups:
    - quotient.dev
    apiVersions:
    - v1alpha1
    operations:
    - CREATE
    - UPDATE
    resources:
    - gputeams
  sideEffects: None
  timeoutSeconds: 10
