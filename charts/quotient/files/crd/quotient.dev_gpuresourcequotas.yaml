---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: gpuresourcequotas.quotient.dev
spec:
  group: quotient.dev
  names:
    categories:
    - quotient
    kind: GPUResourceQuota
    listKind: GPUResourceQuotaList
    plural: gpuresourcequotas
    shortNames:
    - gpuquota
    - gpuquotas
    singular: gpuresourcequota
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.enforcement
      name: Mode
      type: string
    - jsonPath: .status.summary.requestsTFlops
      name: TFlops
      type: string
    - jsonPath: .status.summary.requestsVRAM
      name: VRAM
      type: string
    - jsonPath: .status.summary.limitsTFlops
      name: TFlops-Limits
      type: string
    - jsonPath: .status.summary.limitsVRAM
      name: VRAM-Limits
      type: string
    - jsonPath: .status.summary.workers
      name: Workers
      type: string
    - description: Pods that were admitted but are not counted yet
      jsonPath: .status.reserved.workers
      name: Reserved
      type: integer
    - jsonPath: .status.conditions[?(@.type=="AlertThresholdReached")].status
      name: Alert
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - description: Pods that wait for room
      jsonPath: .status.queued.workers
      name: Queued
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - description: Use against each cap in GPUs
      jsonPath: .status.summary.gpus
      name: GPUs
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: GPUResourceQuota is a namespace's budget in TFlops, VRAM and
          GPUs. Every quota in a namespace applies.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            default: {}
            description: Spec holds the caps and defaults. A quota without caps only
              counts.
            properties:
              enforcement:
                default: Enforce
                description: |-
                  Enforcement says what happens to a pod that would exceed a cap: `Enforce` denies it, `Warn` admits it with a warning,
                  and `Queue` has it wait for room.
                enum:
                - Enforce
                - Warn
                - Queue
                type: string
              queue:
                description: 'Queue holds the settings of `enforcement: Queue`.'
                properties:
                  maxPods:
                    description: MaxPods is the length past which new pods are denied.
                      It is 10,000 if left out.
                    format: int32
                    maximum: 50000
                    minimum: 1
                    type: integer
                  preemption:
                    description: |-
                      Preemption, set to `LowerPriority`, evicts the namespace's pods of lower priority if that lets the first pod of the queue in.
                      It is `Never` if left out.
                    enum:
                    - Never
                    - LowerPriority
                    type: string
                type: object
              single:
                description: Single caps each pod, and holds the defaults.
                properties:
                  defaultLimits:
                    description: DefaultLimits fills in a limit that a pod leaves
                      out, but never below the pod's request. It must not be above
                      `maxLimits`.
                    properties:
                      tflops:
                        description: TFlops is dense FP16 tensor throughput, such
                          as `500`, `"62.5"` or `500m`.
                        maxLength: 32
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be a number of TFlops, 0 or more, such as
                            500 or "62.5"
                          rule: 'type(self) == int ? self >= 0 : self.matches(''^
                            *[0-9]*[.]?[0-9]+([mkMGTPE]|[KMGTPE]i|[eE][0-9][0-9]?)?
                            *$'')'
                      vram:
                        description: VRAM is GPU memory in bytes, such as `160Gi`.
                        maxLength: 32
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be an amount of memory, 0 or more, such as
                            160Gi
                          rule: 'type(self) == int ? self >= 0 : self.matches(''^
                            *[0-9]*[.]?[0-9]+([mkMGTPE]|[KMGTPE]i|[eE][0-9][0-9]?)?
                            *$'')'
                    type: object
                  defaultRequests:
                    description: |-
                      DefaultRequests fills in a request where a pod gives neither it nor its limit. It must not be above
                      `maxRequests`, `defaultLimits` or `maxLimits`.
                    properties:
                      tflops:
                        description: TFlops is dense FP16 tensor throughput, such
                          as `500`, `"62.5"` or `500m`.
                        maxLength: 32
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be a number of TFlops, 0 or more, such as
                            500 or "62.5"
                          rule: 'type(self) == int ? self >= 0 : self.matches(''^
                            *[0-9]*[.]?[0-9]+([mkMGTPE]|[KMGTPE]i|[eE][0-9][0-9]?)?
                            *$'')'
                      vram:
                        description: VRAM is GPU memory in bytes, such as `160Gi`.
                        maxLength: 32
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be an amount of memory, 0 or more, such as
                            160Gi
                          rule: 'type(self) == int ? self >= 0 : self.matches(''^
                            *[0-9]*[.]?[0-9]+([mkMGTPE]|[KMGTPE]i|[eE][0-9][0-9]?)?
                            *$'')'
                    type: object
                  maxGPUCount:
                    description: MaxGPUCount caps the number of GPUs that one pod
                      holds at a time.
                    format: int32
                    minimum: 0
                    type: integer
                  maxLimits:
                    description: MaxLimits caps a pod's limit on each GPU.
                    properties:
                      tflops:
                        description: TFlops is dense FP16 tensor throughput, such
                          as `500`, `"62.5"` or `500m`.
                        maxLength: 32
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be a number of TFlops, 0 or more, such as
                            500 or "62.5"
                          rule: 'type(self) == int ? self >= 0 : self.matches(''^
                            *[0-9]*[.]?[0-9]+([mkMGTPE]|[KMGTPE]i|[eE][0-9][0-9]?)?
                            *$'')'
                      vram:
                        description: VRAM is GPU memory in bytes, such as `160Gi`.
                        maxLength: 32
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be an amount of memory, 0 or more, such as
                            160Gi
                          rule: 'type(self) == int ? self >= 0 : self.matches(''^
                            *[0-9]*[.]?[0-9]+([mkMGTPE]|[KMGTPE]i|[eE][0-9][0-9]?)?
                            *$'')'
                    type: object
                  maxRequests:
                    description: MaxRequests caps what a pod reserves on each GPU.
                    properties:
                      tflops:
                        description: TFlops is dense FP16 tensor throughput, such
                          as `500`, `"62.5"` or `500m`.
                        maxLength: 32
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be a number of TFlops, 0 or more, such as
                            500 or "62.5"
                          rule: 'type(self) == int ? self >= 0 : self.matches(''^
                            *[0-9]*[.]?[0-9]+([mkMGTPE]|[KMGTPE]i|[eE][0-9][0-9]?)?
                            *$'')'
                      vram:
                        description: VRAM is GPU memory in bytes, such as `160Gi`.
                        maxLength: 32
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be an amount of memory, 0 or more, such as
                            160Gi
                          rule: 'type(self) == int ? self >= 0 : self.matches(''^
                            *[0-9]*[.]?[0-9]+([mkMGTPE]|[KMGTPE]i|[eE][0-9][0-9]?)?
                            *$'')'
                    type: object
                type: object
              total:
                default: {}
                description: Total caps the sum over the namespace's pods.
                properties:
                  alertThresholdPercent:
                    default: 95
                    description: AlertThresholdPercent turns the alert on while any
                      use is at or over this share of its cap. It blocks nothing.
                    format: int32
                    maximum: 100
                    minimum: 0
                    type: integer
                  gpus:
                    additionalProperties:
                      description: GPUCap is a number of GPUs, such as `2` or `"15.5"`.
                        It is exact to a thousandth.
                      maxLength: 32
                      pattern: ^ *[0-9]*[.]?[0-9]+([mkMGTPE]|[KMGTPE]i|[eE][0-9][0-9]?)?
                        *$
                      x-kubernetes-int-or-string: true
                      x-kubernetes-validations:
                      - message: must be a number of GPUs, 0 or more, such as 2 or
                          "15.5"
                        rule: 'type(self) in [int] ? self >= 0 : !self.startsWith(''-'')
                          && self < '':'''
                    description: |-
                      GPUs caps the number of GPUs by model, as in `{H100: 2, T4: "15.5", other: 0}`. A key matches the models whose names have all
                      of its words. `any` is all models together, and `other` is the models that no key but `any` matches. Every key that matches applies.
                      A share counts as the larger of its requested parts of a card's TFlops and VRAM.
                    maxProperties: 32
                    type: object
                  hours:
                    description: Hours caps the GPU-hours of a week or a month.
                    properties:
                      gpus:
                        additionalProperties:
                          description: GPUHours is a number of GPU-hours, such as
                            `1000` or `"0.5"`. It is exact to a thousandth.
                          maxLength: 32
                          pattern: ^ *[0-9]*[.]?[0-9]+([mkMGTPE]|[KMGTPE]i|[eE][0-9][0-9]?)?
                            *$
                          x-kubernetes-int-or-string: true
                          x-kubernetes-validations:
                          - message: must be a number of GPU-hours, 0 or more and
                              without a unit, such as 1000 or "0.5"
                            rule: 'type(self) in [int] ? self >= 0 : !self.startsWith(''-'')
                              && self < '':'' && !self.endsWith(''h'')'
                        description: 'GPUs caps the GPU-hours by model, with the keys
                          of a quota''s `total.gpus`, as in `{H100: 1000, any: 5000}`.'
                        maxProperties: 32
                        minProperties: 1
                        type: object
                      period:
                        default: Month
                        description: Period is `Month` or `Week`.
                        enum:
                        - Month
                        - Week
                        type: string
                    required:
                    - gpus
                    type: object
                  limits:
                    description: Limits caps the sum of the pods' limits. Unless 0,
                      it must not be below `requests`.
                    properties:
                      tflops:
                        description: TFlops is dense FP16 tensor throughput, such
                          as `500`, `"62.5"` or `500m`.
                        maxLength: 32
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be a number of TFlops, 0 or more, such as
                            500 or "62.5"
                          rule: 'type(self) == int ? self >= 0 : self.matches(''^
                            *[0-9]*[.]?[0-9]+([mkMGTPE]|[KMGTPE]i|[eE][0-9][0-9]?)?
                            *$'')'
                      vram:
                        description: VRAM is GPU memory in bytes, such as `160Gi`.
                        maxLength: 32
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be an amount of memory, 0 or more, such as
                            160Gi
                          rule: 'type(self) == int ? self >= 0 : self.matches(''^
                            *[0-9]*[.]?[0-9]+([mkMGTPE]|[KMGTPE]i|[eE][0-9][0-9]?)?
                            *$'')'
                    type: object
                  maxWorkers:
                    description: MaxWorkers caps the number of GPU pods. A ResourceClaim
                      for GPUs counts as one, in place of the pods that use it.
                    format: int32
                    minimum: 0
                    type: integer
                  requests:
                    description: Requests caps what the pods reserve.
                    properties:
                      tflops:
                        description: TFlops is dense FP16 tensor throughput, such
                          as `500`, `"62.5"` or `500m`.
                        maxLength: 32
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be a number of TFlops, 0 or more, such as
                            500 or "62.5"
                          rule: 'type(self) == int ? self >= 0 : self.matches(''^
                            *[0-9]*[.]?[0-9]+([mkMGTPE]|[KMGTPE]i|[eE][0-9][0-9]?)?
                            *$'')'
                      vram:
                        description: VRAM is GPU memory in bytes, such as `160Gi`.
                        maxLength: 32
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be an amount of memory, 0 or more, such as
                            160Gi
                          rule: 'type(self) == int ? self >= 0 : self.matches(''^
                            *[0-9]*[.]?[0-9]+([mkMGTPE]|[KMGTPE]i|[eE][0-9][0-9]?)?
                            *$'')'
                    type: object
                type: object
            type: object
          status:
            description: Status reports use.
            properties:
              availablePercent:
                description: AvailablePercent is the share of each total cap that
                  is not used.
                properties:
                  gpus:
                    additionalProperties:
                      type: string
                    description: GPUs is what is left of each key of `total.gpus`.
                    maxProperties: 32
                    type: object
                  limits.tflops:
                    description: LimitsTFlops is what is left of `total.limits.tflops`.
                    maxLength: 6
                    type: string
                  limits.vram:
                    description: LimitsVRAM is what is left of `total.limits.vram`.
                    maxLength: 6
                    type: string
                  requests.tflops:
                    description: RequestsTFlops is what is left of `total.requests.tflops`.
                    maxLength: 6
                    type: string
                  requests.vram:
                    description: RequestsVRAM is what is left of `total.requests.vram`.
                    maxLength: 6
                    type: string
                  workers:
                    description: Workers is what is left of `total.maxWorkers`.
                    maxLength: 6
                    type: string
                required:
                - limits.tflops
                - limits.vram
                - requests.tflops
                - requests.vram
                - workers
                type: object
              conditions:
                description: Conditions are `Ready` and `AlertThresholdReached`.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              guessedPods:
                description: GuessedPods is the number of pods in `used` whose price
                  is a guess, because a node's labels name no card that is known.
                format: int32
                minimum: 0
                type: integer
              hours:
                description: Hours is the state of `total.hours`.
                properties:
                  countedAt:
                    description: CountedAt is the time up to which `used` goes. It
                      moves on every minute, less often where there are many budgets,
                      and at once when a key is spent.
                    format: date-time
                    type: string
                  end:
                    description: End is when the budget starts again.
                    format: date-time
                    type: string
                  gpus:
                    description: GPUs has an entry for each key of the budget.
                    items:
                      description: HoursUse is the state of one key of a budget in
                        hours.
                      properties:
                        allowed:
                          description: Allowed is the spec's GPU-hours.
                          maxLength: 32
                          pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        key:
                          description: Key is as in the spec.
                          maxLength: 128
                          type: string
                        runsOutAt:
                          description: RunsOutAt is when the key will be spent if
                            the GPUs that are held now stay so. It is left out if
                            that is after the period's end, or in the past.
                          format: date-time
                          type: string
                        used:
                          description: Used is the GPU-hours of this period.
                          maxLength: 32
                          pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                      required:
                      - allowed
                      - key
                      - used
                      type: object
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: atomic
                  period:
                    description: Period is that of the spec when this was counted.
                    enum:
                    - Month
                    - Week
                    type: string
                  start:
                    description: Start and End are those of the present period.
                    format: date-time
                    type: string
                required:
                - countedAt
                - end
                - period
                - start
                type: object
              keptPlaces:
                description: KeptPlaces holds the places in the queue that are kept
                  for the replacements of evicted pods.
                items:
                  description: KeptPlace is the place in the queue that a pod had
                    before Quotient evicted it. The next pod of its controller gets
                    that place.
                  properties:
                    evictedAt:
                      description: EvictedAt is when it was evicted.
                      format: date-time
                      type: string
                    owner:
                      description: Owner is the UID of the pod's controller.
                      maxLength: 64
                      type: string
                    pods:
                      description: Pods is the number of such places. A gang's members
                        share one.
                      format: int32
                      minimum: 1
                      type: integer
                    queuedAt:
                      description: QueuedAt is when the pod joined the queue.
                      format: date-time
                      type: string
                  required:
                  - evictedAt
                  - owner
                  - pods
                  - queuedAt
                  type: object
                maxItems: 256
                type: array
                x-kubernetes-list-type: atomic
              measured:
                description: Measured is what the pods' processes really use. It is
                  left out where no node reports it.
                properties:
                  tflops:
                    description: TFlops is dense FP16 tensor throughput.
                    maxLength: 32
                    pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  vram:
                    description: VRAM is GPU memory in bytes.
                    maxLength: 32
                    pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                type: object
              queued:
                description: Queued is what waits, uncharged, behind the scheduling
                  gate or for a refused ResourceClaim. It is left out unless the quota
                  queues or pods wait.
                properties:
                  gpus:
                    additionalProperties:
                      description: GPUCount is a number of GPUs as Quotient reports
                        it, such as `2`, or `250m` for a quarter.
                      maxLength: 32
                      pattern: ^[0-9]+[mkMGTPE]?$
                      x-kubernetes-int-or-string: true
                    description: GPUs is the number of GPUs that the pods hold, by
                      the name of the model.
                    maxProperties: 128
                    type: object
                  head:
                    description: Head names the pod that is next.
                    maxLength: 317
                    type: string
                  limits:
                    description: Limits is the sum of what the pods may use at most.
                    properties:
                      tflops:
                        description: TFlops is dense FP16 tensor throughput.
                        maxLength: 32
                        pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$
                        x-kubernetes-int-or-string: true
                      vram:
                        description: VRAM is GPU memory in bytes.
                        maxLength: 32
                        pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$
                        x-kubernetes-int-or-string: true
                    required:
                    - tflops
                    - vram
                    type: object
                  message:
                    description: Message says what the head waits for.
                    maxLength: 1024
                    type: string
                  priority:
                    description: Priority is the head's priority. It is set only while
                      room is being kept for the head.
                    format: int32
                    type: integer
                  reason:
                    description: Reason is a code for what the head waits for, such
                      as `QuotaExceeded`, `Preempting` or `RolloutStuck`.
                    maxLength: 64
                    type: string
                  requests:
                    description: Requests is the sum of what the pods reserve.
                    properties:
                      tflops:
                        description: TFlops is dense FP16 tensor throughput.
                        maxLength: 32
                        pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$
                        x-kubernetes-int-or-string: true
                      vram:
                        description: VRAM is GPU memory in bytes.
                        maxLength: 32
                        pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$
                        x-kubernetes-int-or-string: true
                    required:
                    - tflops
                    - vram
                    type: object
                  waits:
                    description: Waits says what the first workloads wait for, in
                      the queue's order. A workload that is not listed waits behind
                      those that are.
                    items:
                      description: QueueWait says what a workload waits for. A workload
                        is a gang, the other pods of one controller, or a pod that
                        has neither.
                      properties:
                        gangSize:
                          description: GangSize is set if the pod waits as a member
                            of a gang.
                          format: int32
                          minimum: 0
                          type: integer
                        guarantor:
                          description: Guarantor names the team whose guarantee has
                            room for the workload. If that is above its own team,
                            it starts as a borrower.
                          maxLength: 63
                          type: string
                        holders:
                          description: Holders names the pods of this namespace that
                            hold the most of the room that it needs. A ResourceClaim's
                            name starts with `resourceclaim/`.
                          items:
                            maxLength: 267
                            type: string
                          maxItems: 8
                          type: array
                          x-kubernetes-list-type: atomic
                        message:
                          description: Message says the same in words.
                          maxLength: 1024
                          type: string
                        otherHolders:
                          description: OtherHolders is the number of further pods
                            and claims that hold it, in this namespace or another.
                          format: int32
                          minimum: 0
                          type: integer
                        pod:
                          description: Pod names the workload's first pod in the queue.
                          maxLength: 253
                          type: string
                        reason:
                          description: Reason is a code, such as `QuotaExceeded`,
                            `NoFreeNode` or `GangIncomplete`.
                          maxLength: 64
                          type: string
                      required:
                      - message
                      - pod
                      - reason
                      type: object
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: atomic
                  workers:
                    description: Workers is the number of pods.
                    format: int32
                    minimum: 0
                    type: integer
                required:
                - limits
                - requests
                - workers
                type: object
              reserved:
                description: Reserved is what was admitted but has not been seen as
                  pods or claims yet.
                properties:
                  gpus:
                    additionalProperties:
                      description: GPUCount is a number of GPUs as Quotient reports
                        it, such as `2`, or `250m` for a quarter.
                      maxLength: 32
                      pattern: ^[0-9]+[mkMGTPE]?$
                      x-kubernetes-int-or-string: true
                    description: GPUs is the number of GPUs that the pods hold, by
                      the name of the model.
                    maxProperties: 128
                    type: object
                  limits:
                    description: Limits is the sum of what the pods may use at most.
                    properties:
                      tflops:
                        description: TFlops is dense FP16 tensor throughput.
                        maxLength: 32
                        pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$
                        x-kubernetes-int-or-string: true
                      vram:
                        description: VRAM is GPU memory in bytes.
                        maxLength: 32
                        pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$
                        x-kubernetes-int-or-string: true
                    required:
                    - tflops
                    - vram
                    type: object
                  requests:
                    description: Requests is the sum of what the pods reserve.
                    properties:
                      tflops:
                        description: TFlops is dense FP16 tensor throughput.
                        maxLength: 32
                        pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$
                        x-kubernetes-int-or-string: true
                      vram:
                        description: VRAM is GPU memory in bytes.
                        maxLength: 32
                        pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$
                        x-kubernetes-int-or-string: true
                    required:
                    - tflops
                    - vram
                    type: object
                  workers:
                    description: Workers is the number of pods.
                    format: int32
                    minimum: 0
                    type: integer
                required:
                - limits
                - requests
                - workers
                type: object
              summary:
                description: Summary is use against cap as `kubectl get` shows it.
                  It is rounded, and meant for people.
                properties:
                  gpus:
                    description: GPUs is use against each key of `total.gpus`, as
                      in "H100=1/2,T4=0.25/4". Without any it is the use of all models.
                    maxLength: 4096
                    type: string
                  limitsTFlops:
                    description: LimitsTFlops is use against `total.limits.tflops`.
                    maxLength: 64
                    type: string
                  limitsVRAM:
                    description: LimitsVRAM is use against `total.limits.vram`.
                    maxLength: 64
                    type: string
                  requestsTFlops:
                    description: RequestsTFlops is use against `total.requests.tflops`.
                    maxLength: 64
                    type: string
                  requestsVRAM:
                    description: RequestsVRAM is use against `total.requests.vram`.
                    maxLength: 64
                    type: string
                  workers:
                    description: Workers is use against `total.maxWorkers`.
                    maxLength: 64
                    type: string
                required:
                - limitsTFlops
                - limitsVRAM
                - requestsTFlops
                - requestsVRAM
                - workers
                type: object
              teams:
                description: Teams is set on the quota `team.quotient.dev`. It has
                  the namespace's team, and then those above it.
                items:
                  description: TeamReport is what the users of a namespace are told
                    of its team, or of one above that. It names no other namespace
                    and no pod.
                  properties:
                    amounts:
                      description: Amounts is as in the team's status.
                      items:
                        description: TeamAmount is a team's state in one amount.
                        properties:
                          borrowed:
                            description: Borrowed is what is used outside the guarantee.
                            maxLength: 32
                            pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                          guaranteed:
                            description: Guaranteed is left out unless the team's
                              guarantee names this amount.
                            maxLength: 32
                            pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                          lent:
                            description: Lent is the part of the unused guarantee
                              that borrowers hold. Where several guarantees are idle,
                              each has lent the same share.
                            maxLength: 32
                            pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                          max:
                            description: Max is left out unless the team's max names
                              this amount.
                            maxLength: 32
                            pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                          queued:
                            description: Queued is what the waiting pods ask for.
                            maxLength: 32
                            pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                          resource:
                            description: Resource is `requests.tflops`, `requests.vram`,
                              or `gpus.` and a key.
                            maxLength: 128
                            type: string
                          used:
                            description: Used includes `borrowed`.
                            maxLength: 32
                            pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                        required:
                        - borrowed
                        - lent
                        - queued
                        - resource
                        - used
                        type: object
                      maxItems: 68
                      type: array
                      x-kubernetes-list-type: atomic
                    hours:
                      description: Hours is as in the team's status.
                      properties:
                        countedAt:
                          description: CountedAt is the time up to which `used` goes.
                            It moves on every minute, less often where there are many
                            budgets, and at once when a key is spent.
                          format: date-time
                          type: string
                        end:
                          description: End is when the budget starts again.
                          format: date-time
                          type: string
                        gpus:
                          description: GPUs has an entry for each key of the budget.
                          items:
                            description: HoursUse is the state of one key of a budget
                              in hours.
                            properties:
                              allowed:
                                description: Allowed is the spec's GPU-hours.
                                maxLength: 32
                                pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$
                                x-kubernetes-int-or-string: true
                              key:
                                description: Key is as in the spec.
                                maxLength: 128
                                type: string
                              runsOutAt:
                                description: RunsOutAt is when the key will be spent
                                  if the GPUs that are held now stay so. It is left
                                  out if that is after the period's end, or in the
                                  past.
                                format: date-time
                                type: string
                              used:
                                description: Used is the GPU-hours of this period.
                                maxLength: 32
                                pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$
                                x-kubernetes-int-or-string: true
                            required:
                            - allowed
                            - key
                            - used
                            type: object
                          maxItems: 32
                          type: array
                          x-kubernetes-list-type: atomic
                        period:
                          description: Period is that of the spec when this was counted.
                          enum:
                          - Month
                          - Week
                          type: string
                        start:
                          description: Start and End are those of the present period.
                          format: date-time
                          type: string
                      required:
                      - countedAt
                      - end
                      - period
                      - start
                      type: object
                    name:
                      description: Name is that of the GPUTeam.
                      maxLength: 63
                      type: string
                    notBacked:
                      description: NotBacked is true if the team's condition `GuaranteeBacked`
                        is false.
                      type: boolean
                    notReady:
                      description: NotReady is the reason of the team's condition
                        `Ready`, if that is false.
                      maxLength: 64
                      type: string
                    queuedPods:
                      description: QueuedPods is the number of the team's pods that
                        wait.
                      format: int32
                      minimum: 0
                      type: integer
                  required:
                  - name
                  type: object
                maxItems: 4
                type: array
                x-kubernetes-list-type: atomic
              used:
                description: Used is what the namespace's pods cost, until they are
                  Succeeded, Failed or gone, and what its ResourceClaims cost.
                properties:
                  gpus:
                    additionalProperties:
                      description: GPUCount is a number of GPUs as Quotient reports
                        it, such as `2`, or `250m` for a quarter.
                      maxLength: 32
                      pattern: ^[0-9]+[mkMGTPE]?$
                      x-kubernetes-int-or-string: true
                    description: GPUs is the number of GPUs that the pods hold, by
                      the name of the model.
                    maxProperties: 128
                    type: object
                  limits:
                    description: Limits is the sum of what the pods may use at most.
                    properties:
                      tflops:
                        description: TFlops is dense FP16 tensor throughput.
                        maxLength: 32
                        pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$
                        x-kubernetes-int-or-string: true
                      vram:
                        description: VRAM is GPU memory in bytes.
                        maxLength: 32
                        pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$
                        x-kubernetes-int-or-string: true
                    required:
                    - tflops
                    - vram
                    type: object
                  requests:
                    description: Requests is the sum of what the pods reserve.
                    properties:
                      tflops:
                        description: TFlops is dense FP16 tensor throughput.
                        maxLength: 32
                        pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$
                        x-kubernetes-int-or-string: true
                      vram:
                        description: VRAM is GPU memory in bytes.
                        maxLength: 32
                        pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$
                        x-kubernetes-int-or-string: true
                    required:
                    - tflops
                    - vram
                    type: object
                  workers:
                    description: Workers is the number of pods.
                    format: int32
                    minimum: 0
                    type: integer
                required:
                - limits
                - requests
                - workers
                type: object
            type: object
            x-kubernetes-map-type: atomic
        type: object
    served: true
    storage: true
    subresources:
      status: {}
