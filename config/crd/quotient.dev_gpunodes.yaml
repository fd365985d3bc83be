---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: gpunodes.quotient.dev
spec:
  group: quotient.dev
  names:
    categories:
    - quotient
    kind: GPUNode
    listKind: GPUNodeList
    plural: gpunodes
    singular: gpunode
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.gpus[0].model
      name: Model
      type: string
    - jsonPath: .status.gpus[0].tflops
      name: TFlops
      type: string
    - jsonPath: .status.gpus[0].vram
      name: VRAM
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.observed
      name: Observed
      priority: 1
      type: boolean
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: GPUNode describes the GPUs of one node. It is named after, and
          owned by, that Node.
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
            description: Spec is written by admins.
            properties:
              excludedGPUs:
                description: ExcludedGPUs holds the UUIDs of cards to keep out of
                  the pool.
                items:
                  maxLength: 96
                  type: string
                  x-kubernetes-validations:
                  - message: must be a GPU's UUID as in status.gpus, such as GPU-8f6c1d2e-5b0a-4c3d-9e7f-0a1b2c3d4e5f
                    rule: self.startsWith('GPU-')
                maxItems: 128
                type: array
                x-kubernetes-list-type: set
            type: object
          status:
            description: Status is written only by the node itself.
            properties:
              conditions:
                description: Conditions report the node's state. `Ready` is true while
                  its GPUs can be used, or on an observed node while they are measured.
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
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              gpus:
                description: GPUs holds the node's cards.
                items:
                  description: GPU is one card. Its `tflops` and `vram` are what pods
                    can have of it.
                  properties:
                    applicationXids:
                      description: ApplicationXids counts the Xid errors that were
                        an application's fault, since the agent started.
                      format: int64
                      minimum: 0
                      type: integer
                    faultSince:
                      description: |-
                        FaultSince is when the card was withdrawn for a fault, by the node's clock. The scheduler compares it with the
                        `renewTime` of the agent's Lease, and evicts the card's pods once the fault has lasted long enough.
                      format: date-time
                      type: string
                    healthy:
                      description: Healthy is false while the card must not take new
                        pods. On an observed node it is false only for a fault.
                      type: boolean
                    maxShares:
                      description: |-
                        MaxShares is how many containers can have a share of the card at once, since each is a client of MPS. It is 0 while
                        the card's MPS server is not healthy, and left out where MPS is not used, unless the compute mode allows only one process.
                        Whole GPUs do not count.
                      format: int32
                      minimum: 0
                      type: integer
                    measured:
                      description: Measured is what all processes on the card use.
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
                    message:
                      description: Message says the same in full, with the remedy.
                        A healthy card has one if its compute mode allows only one
                        process.
                      maxLength: 1024
                      type: string
                    model:
                      description: Model is the card's name, as NVML reports it.
                      maxLength: 96
                      minLength: 1
                      type: string
                    numaNode:
                      description: NUMANode is the NUMA node that the card is attached
                        to. It is left out where unknown.
                      format: int32
                      minimum: 0
                      type: integer
                    nvlinkPeers:
                      description: NVLinkPeers holds the UUIDs of the cards that this
                        one reaches over NVLink.
                      items:
                        maxLength: 96
                        type: string
                      maxItems: 128
                      type: array
                      x-kubernetes-list-type: set
                    pciAddress:
                      description: PCIAddress is the card's address, such as `0000:3b:00.0`.
                      maxLength: 32
                      type: string
                    reason:
                      description: |-
                        Reason says in a word why the card is not healthy: `Xid`, `ECC`, `ProbeFailed`, `Missing`, `MIG`, `OtherOwner`,
                        `UnknownModel`, `NoCDISpec` or `ComputeMode`.
                      maxLength: 64
                      type: string
                    tflops:
                      description: TFlops is dense FP16 tensor throughput.
                      maxLength: 32
                      pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$
                      x-kubernetes-int-or-string: true
                    uuid:
                      description: UUID is the card's identity, as NVML reports it.
                      maxLength: 96
                      minLength: 1
                      type: string
                    vram:
                      description: VRAM is GPU memory in bytes.
                      maxLength: 32
                      pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$
                      x-kubernetes-int-or-string: true
                  required:
                  - healthy
                  - model
                  - tflops
                  - uuid
                  - vram
                  type: object
                maxItems: 128
                type: array
                x-kubernetes-list-map-keys:
                - uuid
                x-kubernetes-list-type: map
              nics:
                description: NICs holds the node's RDMA network cards.
                items:
                  description: NIC is one RDMA network card.
                  properties:
                    name:
                      description: Name is the RDMA device's name, such as `mlx5_0`.
                      maxLength: 64
                      type: string
                    numaNode:
                      description: NUMANode is the NUMA node that the card is attached
                        to. It is left out where unknown.
                      format: int32
                      minimum: 0
                      type: integer
                  required:
                  - name
                  type: object
                maxItems: 256
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              observed:
                description: Observed is true if the node's agent only measures it.
                  A device plugin hands out its GPUs, and Quotient's scheduler never
                  does.
                type: boolean
              pods:
                description: Pods holds what each GPU pod on the node really uses.
                items:
                  description: PodUse is what one pod's processes use on all its GPUs.
                  properties:
                    idleSince:
                      description: IdleSince is set while the pod is known to be idle.
                        It is no earlier than the agent's start.
                      format: date-time
                      type: string
                    measured:
                      description: Measured is the use.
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
                    name:
                      description: Name is the pod's name.
                      maxLength: 253
                      type: string
                    namespace:
                      description: Namespace is the pod's namespace.
                      maxLength: 63
                      type: string
                    peak:
                      description: Peak is the most that it has used of any one card.
                      properties:
                        since:
                          description: Since is the time of the first sample, which
                            is no earlier than the agent's start.
                          format: date-time
                          type: string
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
                      - since
                      type: object
                    uid:
                      description: UID is the pod's UID.
                      maxLength: 64
                      type: string
                  required:
                  - measured
                  - name
                  - namespace
                  - uid
                  type: object
                maxItems: 1024
                type: array
                x-kubernetes-list-map-keys:
                - uid
                x-kubernetes-list-type: map
              sockets:
                description: Sockets holds the node's CPU sockets.
                items:
                  description: Socket is one CPU socket.
                  properties:
                    id:
                      description: ID is the socket's number.
                      format: int32
                      type: integer
                    numaNodes:
                      description: NUMANodes holds the socket's NUMA nodes.
                      items:
                        description: NUMANode is one NUMA node and its resources.
                        properties:
                          allocatable:
                            additionalProperties:
                              anyOf:
                              - type: integer
                              - type: string
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            description: |-
                              Allocatable is the part of it that Quotient's pods can have. It leaves out what is reserved for the system, and what
                              the kubelet has pinned for other pods.
                            type: object
                          allocations:
                            description: Allocations holds what each container has
                              been given there.
                            items:
                              description: NUMAAllocation is what one container holds
                                on a NUMA node.
                              properties:
                                container:
                                  description: Container is the container's name.
                                  maxLength: 63
                                  type: string
                                namespace:
                                  description: Namespace is the pod's namespace.
                                  maxLength: 63
                                  type: string
                                pod:
                                  description: Pod is the pod's name.
                                  maxLength: 253
                                  type: string
                                resources:
                                  additionalProperties:
                                    anyOf:
                                    - type: integer
                                    - type: string
                                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                                    x-kubernetes-int-or-string: true
                                  description: Resources is what it holds.
                                  type: object
                              required:
                              - container
                              - namespace
                              - pod
                              - resources
                              type: object
                            maxItems: 1024
                            type: array
                            x-kubernetes-list-type: atomic
                          capacity:
                            additionalProperties:
                              anyOf:
                              - type: integer
                              - type: string
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            description: Capacity is all that the NUMA node has.
                            type: object
                          id:
                            description: ID is the NUMA node's number.
                            format: int32
                            type: integer
                        required:
                        - id
                        type: object
                      maxItems: 64
                      type: array
                      x-kubernetes-list-map-keys:
                      - id
                      x-kubernetes-list-type: map
                  required:
                  - id
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - id
                x-kubernetes-list-type: map
              uncharged:
                description: Uncharged holds the containers of an observed node that
                  use a card which they were not given.
                items:
                  description: UnchargedUse is a container that has a process on cards
                    for which no quota is charged.
                  properties:
                    container:
                      description: Container is the container's name.
                      maxLength: 63
                      type: string
                    gpus:
                      description: GPUs holds the UUIDs of those cards.
                      items:
                        maxLength: 96
                        type: string
                      maxItems: 128
                      type: array
                      x-kubernetes-list-type: set
                    name:
                      description: Name is the pod's name.
                      maxLength: 253
                      type: string
                    namespace:
                      description: Namespace is the pod's namespace.
                      maxLength: 63
                      type: string
                    uid:
                      description: UID is the pod's UID.
                      maxLength: 64
                      type: string
                  required:
                  - container
                  - gpus
                  - name
                  - namespace
                  - uid
                  type: object
                maxItems: 128
                type: array
                x-kubernetes-list-type: atomic
            type: object
            x-kubernetes-map-type: atomic
        type: object
    served: true
    storage: true
    subresources:
      status: {}
