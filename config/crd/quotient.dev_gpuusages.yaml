---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: gpuusages.quotient.dev
spec:
  group: quotient.dev
  names:
    kind: GPUUsage
    listKind: GPUUsageList
    plural: gpuusages
    singular: gpuusage
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.namespace
      name: Namespace
      type: string
    - jsonPath: .spec.month
      name: Month
      type: string
    - jsonPath: .spec.gpuHours
      name: GPU-Hours
      type: string
    - jsonPath: .spec.countedUntil
      name: Counted-Until
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          GPUUsage is what one namespace's GPUs were used for in one month. It is named `NAMESPACE.YYYY-MM`, outlives its namespace, and is kept for 13 months.
          Only Quotient writes it, and `kubectl quotient usage` reads it.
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
              countedUntil:
                description: CountedUntil is a time in RFC 3339. Nothing before it
                  is ever added, so no hour counts twice.
                maxLength: 64
                type: string
              gpuHours:
                description: GPUHours is the sum of all series as `kubectl get` shows
                  it. It is rounded, and meant for people.
                maxLength: 32
                type: string
              month:
                description: Month is written as `2026-11`. Months and days are those
                  of UTC.
                maxLength: 7
                type: string
              namespace:
                description: Namespace is the name that the namespace had.
                maxLength: 63
                type: string
              series:
                description: Series has an entry for each team, model and user.
                items:
                  description: UsageSeries is the use of one model by one user, while
                    the namespace was in one team.
                  properties:
                    days:
                      description: |-
                        Days has an entry for each day with any use, and a semicolon between two. An entry is the day of the month and up to eight whole
                        numbers, with spaces in between. Each is an amount times seconds, and those that are 0 at the end are left out. They are, in thousandths of a GPU,
                        thousandths of a TFlop and MiB: the GPUs, TFlops and VRAM that were held, the GPUs whose use was known and those that were idle,
                        and the GPUs, TFlops and VRAM that were measured.
                      maxLength: 8192
                      type: string
                    model:
                      description: Model is named as in a quota's `status.used.gpus`.
                      maxLength: 256
                      type: string
                    teams:
                      description: Teams names the namespace's team, and then those
                        above it.
                      items:
                        maxLength: 63
                        type: string
                      maxItems: 4
                      type: array
                      x-kubernetes-list-type: atomic
                    user:
                      description: User is left out for the pods that name none. Past
                        250 users, the others are summed as `other`.
                      maxLength: 128
                      type: string
                  required:
                  - days
                  - model
                  type: object
                maxItems: 384
                type: array
                x-kubernetes-list-type: atomic
              versions:
                additionalProperties:
                  type: string
                description: |-
                  Versions has, by UID, the version at `countedUntil` of each resized pod and each allocated ResourceClaim. Neither says since when it has
                  had its size, so a new leader counts the time since then only for those that still have this version.
                maxProperties: 1024
                type: object
            required:
            - countedUntil
            - month
            - namespace
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources: {}
