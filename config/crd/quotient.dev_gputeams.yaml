---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: gputeams.quotient.dev
spec:
  group: quotient.dev
  names:
    categories:
    - quotient
    kind: GPUTeam
    listKind: GPUTeamList
    plural: gputeams
    singular: gputeam
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.parent
      name: Parent
      type: string
    - jsonPath: .status.summary.used
      name: Used
      type: string
    - jsonPath: .status.summary.guaranteed
      name: Guaranteed
      type: string
    - jsonPath: .status.summary.borrowed
      name: Borrowed
      type: string
    - jsonPath: .status.summary.max
      name: Max
      type: string
    - description: Pods that wait for room
      jsonPath: .status.queued.workers
      name: Queued
      type: integer
    - jsonPath: .status.namespaces
      name: Namespaces
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="GuaranteeBacked")].status
      name: Backed
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.summary.lent
      name: Lent
      priority: 1
      type: string
    - jsonPath: .spec.weight
      name: Weight
      priority: 1
      type: integer
    - jsonPath: .status.conditions[?(@.type=="AlertThresholdReached")].status
      name: Alert
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          GPUTeam is a budget for several namespaces. The team always gets `guaranteed`, and never passes `max`.
          In between it borrows idle GPUs, and the pods that do so may be evicted.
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
            description: Spec holds the team's members and amounts.
            properties:
              alertThresholdPercent:
                default: 95
                description: AlertThresholdPercent turns the alert on while any use
                  is at or over this share of `max` or of `hours`. It blocks nothing.
                format: int32
                maximum: 100
                minimum: 0
                type: integer
              guaranteed:
                description: |-
                  Guaranteed is what the team always gets, if need be by evicting borrowers. If it is left out, the team can only borrow.
                  Where `gpus` is set, a model that no key matches has no guarantee.
                properties:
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
                    description: 'GPUs is a number of GPUs by model, with the keys
                      of a quota''s `total.gpus`, as in `{H100: 8, T4: 4}` or `{any:
                      16}`.'
                    maxProperties: 32
                    type: object
                  tflops:
                    description: TFlops is dense FP16 tensor throughput, such as `500`,
                      `"62.5"` or `500m`.
                    maxLength: 32
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number of TFlops, 0 or more, such as 500
                        or "62.5"
                      rule: 'type(self) == int ? self >= 0 : self.matches(''^ *[0-9]*[.]?[0-9]+([mkMGTPE]|[KMGTPE]i|[eE][0-9][0-9]?)?
                        *$'')'
                  vram:
                    description: VRAM is GPU memory in bytes, such as `160Gi`.
                    maxLength: 32
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be an amount of memory, 0 or more, such as 160Gi
                      rule: 'type(self) == int ? self >= 0 : self.matches(''^ *[0-9]*[.]?[0-9]+([mkMGTPE]|[KMGTPE]i|[eE][0-9][0-9]?)?
                        *$'')'
                type: object
              hours:
                description: Hours caps the GPU-hours that the team and its children
                  use in a week or a month, inside the guarantee or not.
                properties:
                  gpus:
                    additionalProperties:
                      description: GPUHours is a number of GPU-hours, such as `1000`
                        or `"0.5"`. It is exact to a thousandth.
                      maxLength: 32
                      pattern: ^ *[0-9]*[.]?[0-9]+([mkMGTPE]|[KMGTPE]i|[eE][0-9][0-9]?)?
                        *$
                      x-kubernetes-int-or-string: true
                      x-kubernetes-validations:
                      - message: must be a number of GPU-hours, 0 or more and without
                          a unit, such as 1000 or "0.5"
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
              max:
                description: Max is what the team never passes. An amount that is
                  left out has no cap.
                properties:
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
                    description: 'GPUs is a number of GPUs by model, with the keys
                      of a quota''s `total.gpus`, as in `{H100: 8, T4: 4}` or `{any:
                      16}`.'
                    maxProperties: 32
                    type: object
                  tflops:
                    description: TFlops is dense FP16 tensor throughput, such as `500`,
                      `"62.5"` or `500m`.
                    maxLength: 32
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number of TFlops, 0 or more, such as 500
                        or "62.5"
                      rule: 'type(self) == int ? self >= 0 : self.matches(''^ *[0-9]*[.]?[0-9]+([mkMGTPE]|[KMGTPE]i|[eE][0-9][0-9]?)?
                        *$'')'
                  vram:
                    description: VRAM is GPU memory in bytes, such as `160Gi`.
                    maxLength: 32
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be an amount of memory, 0 or more, such as 160Gi
                      rule: 'type(self) == int ? self >= 0 : self.matches(''^ *[0-9]*[.]?[0-9]+([mkMGTPE]|[KMGTPE]i|[eE][0-9][0-9]?)?
                        *$'')'
                type: object
              namespaceSelector:
                description: |-
                  NamespaceSelector chooses the team's namespaces by their labels. `{}` takes those that no other team does.
                  A team that has children cannot have one.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              parent:
                description: Parent names the team whose amounts include this one's.
                  A tree has at most four levels.
                maxLength: 63
                type: string
              preemption:
                default: Never
                description: Preemption, set to `LowerPriority`, lets a pod take the
                  guarantee from the team's pods of lower priority that can borrow.
                enum:
                - Never
                - LowerPriority
                type: string
              weight:
                default: 1
                description: Weight divides idle GPUs among the teams of one parent.
                  A team with twice the weight borrows twice as much where they compete.
                format: int32
                maximum: 1000
                minimum: 1
                type: integer
            type: object
          status:
            description: Status reports use. Each figure includes the team's children.
            properties:
              amounts:
                description: |-
                  Amounts sets the use beside each amount that `guaranteed` or `max` names. If they name none, it has the GPUs of all models.
                  It also has `gpus.other` while the team holds or waits for a model that none of its keys matches.
                items:
                  description: TeamAmount is a team's state in one amount.
                  properties:
                    borrowed:
                      description: Borrowed is what is used outside the guarantee.
                      maxLength: 32
                      pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$
                      x-kubernetes-int-or-string: true
                    guaranteed:
                      description: Guaranteed is left out unless the team's guarantee
                        names this amount.
                      maxLength: 32
                      pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$
                      x-kubernetes-int-or-string: true
                    lent:
                      description: Lent is the part of the unused guarantee that borrowers
                        hold. Where several guarantees are idle, each has lent the
                        same share.
                      maxLength: 32
                      pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$
                      x-kubernetes-int-or-string: true
                    max:
                      description: Max is left out unless the team's max names this
                        amount.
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
              borrowed:
                description: Borrowed is the part of `used` that is outside the team's
                  guarantee.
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
              conditions:
                description: Conditions are `Ready`, `GuaranteeBacked` and `AlertThresholdReached`.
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
              hours:
                description: Hours is the state of the spec's `hours`.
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
              namespaces:
                description: Namespaces is the number of the team's namespaces.
                format: int32
                minimum: 0
                type: integer
              queued:
                description: Queued is what waits, uncharged. Its head is `NAMESPACE/POD`.
                  Each namespace's quota `team.quotient.dev` says what its own workloads
                  wait for.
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
              queuedInGuarantee:
                description: QueuedInGuarantee is the number of pods that the team's
                  guarantee has room for, and that wait for a node or for evictions.
                format: int32
                minimum: 0
                type: integer
              summary:
                description: Summary is the same as `kubectl get` shows it. It is
                  rounded, and meant for people.
                properties:
                  borrowed:
                    description: Borrowed leaves out the amounts of which nothing
                      is borrowed.
                    maxLength: 8192
                    type: string
                  guaranteed:
                    description: Guaranteed is the spec's.
                    maxLength: 8192
                    type: string
                  lent:
                    description: Lent leaves out the amounts of which nothing is lent.
                    maxLength: 8192
                    type: string
                  max:
                    description: Max is the spec's.
                    maxLength: 8192
                    type: string
                  used:
                    description: Used is the use of each entry of `amounts`.
                    maxLength: 8192
                    type: string
                required:
                - borrowed
                - guaranteed
                - lent
                - max
                - used
                type: object
              used:
                description: Used is what the team's pods and ResourceClaims cost.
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
        type: object
        x-kubernetes-validations:
        - message: the name of a team may have at most 63 characters
          rule: size(self.metadata.name) <= 63
    selectableFields:
    - jsonPath: .spec.parent
    served: true
    storage: true
    subresources:
      status: {}
