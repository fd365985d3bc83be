---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: gpuledgers.quotient.dev
spec:
  group: quotient.dev
  names:
    kind: GPULedger
    listKind: GPULedgerList
    plural: gpuledgers
    singular: gpuledger
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.state
      name: State
      type: string
    - jsonPath: .spec.used.workers
      name: Workers
      type: integer
    - jsonPath: .spec.watermark
      name: Watermark
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          GPULedger is the record against which pods and ResourceClaims are admitted. It is named after, and owned by, a namespace that has a quota or a team.
          Only Quotient writes it.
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
            description: Spec is the whole record, so that one compare-and-swap covers
              all of it.
            properties:
              borrowed:
                description: Borrowed is the part of `used` that is for pods which
                  are marked as borrowers.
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
              claims:
                description: Claims is set once the namespace's ResourceClaims are
                  included in `used`. Until then the ledger takes no reservation for
                  one.
                properties:
                  unallocated:
                    description: Unallocated is the part of `used` that is for claims
                      which hold no device. An allocation is checked against the rest.
                    properties:
                      gpus:
                        additionalProperties:
                          description: GPUCount is a number of GPUs as Quotient reports
                            it, such as `2`, or `250m` for a quarter.
                          maxLength: 32
                          pattern: ^[0-9]+[mkMGTPE]?$
                          x-kubernetes-int-or-string: true
                        description: GPUs is the number of GPUs that the pods hold,
                          by the name of the model.
                        maxProperties: 128
                        type: object
                      limits:
                        description: Limits is the sum of what the pods may use at
                          most.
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
                  watermark:
                    description: Watermark is the highest resource version of a claim
                      that has been counted, or 1. No older view of the claims may
                      replace that count.
                    maxLength: 128
                    pattern: ^[1-9][0-9]*$
                    type: string
                required:
                - watermark
                type: object
              quotas:
                description: |-
                  Quotas holds the UIDs of the quotas that were present at the last count. If none of them is left, pods may have been
                  admitted without a reservation since, and the ledger takes none until it is counted again.
                items:
                  description: |-
                    UID is a type that holds unique ID values, including UUIDs.  Because we
                    don't ONLY use UUIDs, this is an alias to string.  Being a type captures
                    intent and helps make sure that UIDs and names do not get conflated.
                  maxLength: 64
                  type: string
                maxItems: 32
                type: array
                x-kubernetes-list-type: atomic
              reservations:
                description: Reservations holds the pods and ResourceClaims that were
                  admitted but are not in `used` yet.
                items:
                  description: Reservation is the charge of one admitted pod or ResourceClaim.
                  properties:
                    borrowed:
                      description: Borrowed is true if the pod is marked as a borrower.
                      type: boolean
                    gpus:
                      additionalProperties:
                        description: GPUCount is a number of GPUs as Quotient reports
                          it, such as `2`, or `250m` for a quarter.
                        maxLength: 32
                        pattern: ^[0-9]+[mkMGTPE]?$
                        x-kubernetes-int-or-string: true
                      description: |-
                        GPUs is what the pod counts by model. It is left out while the namespace has no cap in GPUs, and so is `used.gpus` once such
                        a reservation has moved into `used`. A ledger that lacks either takes no reservation under such a cap until it is counted again.
                      maxProperties: 128
                      type: object
                    limits:
                      description: Limits is the sum of the pod's limits.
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
                    name:
                      description: |-
                        Name is the pod's name, or `resourceclaim/` and what identifies the claim. Reservations under one name count as their maximum,
                        since only one of them can exist at a time.
                      maxLength: 267
                      type: string
                    requests:
                      description: Requests is what the pod reserves on all its GPUs.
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
                    uid:
                      description: UID is that of the pod or claim.
                      maxLength: 64
                      type: string
                    update:
                      description: |-
                        Update is set for a pod that exists. The amounts are then what the update adds to its cost.
                        For a claim it is the allocation, and the amounts are the whole cost of the devices.
                      properties:
                        attempt:
                          description: Attempt tells the updates of one version apart,
                            so that each has its 90 s. They count as their maximum.
                          maxLength: 64
                          type: string
                        resize:
                          description: Resize is true if the pod counts as a worker
                            already.
                          type: boolean
                        version:
                          description: |-
                            Version is the pod's resource version that the update applies to. Once the pod has a later one, the update has been stored or never will be.
                            It is empty for a creation in a team, which has only an attempt.
                          maxLength: 128
                          type: string
                      required:
                      - attempt
                      - version
                      type: object
                  required:
                  - limits
                  - name
                  - requests
                  - uid
                  type: object
                maxItems: 2048
                type: array
                x-kubernetes-list-type: atomic
              stamp:
                description: |-
                  Stamp is the `metadata.generation` that Quotient's last write produced. If the two differ, someone else has edited the
                  ledger, and it is replaced like a lost one.
                format: int64
                minimum: 0
                type: integer
              state:
                description: 'State says whether the ledger takes reservations: only
                  when `Open`.'
                enum:
                - Closed
                - Opening
                - Open
                type: string
              teams:
                description: Teams names the namespace's team, and then those above
                  it. Its use and reservations count against these.
                items:
                  maxLength: 63
                  type: string
                maxItems: 4
                type: array
                x-kubernetes-list-type: atomic
              used:
                description: Used is what the pods and ResourceClaims that the syncer
                  has seen cost.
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
              watermark:
                description: Watermark is the pods' resource version at that count.
                  No older view of the pods may replace it.
                maxLength: 128
                pattern: ^[1-9][0-9]*$
                type: string
            required:
            - state
            - used
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources: {}
