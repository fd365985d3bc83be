# A pod's create holds its seat in the API server while the webhook writes the ledger. If both drew on one priority
# level, a burst of creates would take every seat and then wait for a write that cannot get one.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: quotient
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 20
    lendablePercent: 0
    limitResponse:
      type: Queue
      queuing: {queues: 64, handSize: 6, queueLengthLimit: 50}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: quotient
spec:
  priorityLevelConfiguration: {name: quotient}
  matchingPrecedence: 1000
  distinguisherMethod: {type: ByNamespace}
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount: {name: quotient-controller, namespace: quotient-system}
    resourceRules:
    - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], clusterScope: true, namespaces: ["*"]}
---
# A leader that cannot renew its lease stops working, so renewals wait behind nothing else that Quotient sends. They
# share the level of Kubernetes' own leaders.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: quotient-leases
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 980
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount: {name: quotient-controller, namespace: quotient-system}
    - kind: ServiceAccount
      serviceAccount: {name: quotient-scheduler, namespace: quotient-system}
    resourceRules:
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update], namespaces: [quotient-system]}
---
# Events come in bursts. In a flow of their own they hold up no Binding and no write of a ledger.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: quotient-events
spec:
  priorityLevelConfiguration: {name: workload-low}
  matchingPrecedence: 990
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount: {name: quotient-controller, namespace: quotient-system}
    - kind: ServiceAccount
      serviceAccount: {name: quotient-scheduler, namespace: quotient-system}
    resourceRules:
    - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch], namespaces: ["*"]}
