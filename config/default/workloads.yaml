# Generated from charts/quotient by `make generate`. Do not edit.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: quotient
description: Quotient's own pods, without which GPU pods do not start.
# The highest below Kubernetes' own classes, which some clusters keep to kube-system.
value: 1000000000
---
# For OpenShift, which checks every update of a pod against the security context constraints (SCCs) that the updater or the
# pod's account may use. Without this, Quotient could not lift the gate of a pod that was admitted by its creator's rights.
# Neither account may create pods, and their own pods each require one SCC.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quotient-scc
rules:
- {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: quotient-scc
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: quotient-scc}
subjects:
- {kind: ServiceAccount, name: quotient-controller, namespace: "quotient-system"}
- {kind: ServiceAccount, name: quotient-scheduler, namespace: "quotient-system"}
---
# For OpenShift: the pods on managed nodes are root, and have the host's processes and folders.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: quotient-privileged-scc
  namespace: "quotient-system"
  labels:
    app.kubernetes.io/name: quotient
    app.kubernetes.io/component: agent
rules:
- {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: quotient-privileged-scc
  namespace: "quotient-system"
  labels:
    app.kubernetes.io/name: quotient
    app.kubernetes.io/component: agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: quotient-privileged-scc}
subjects:
- {kind: ServiceAccount, name: quotient-agent, namespace: "quotient-system"}
- {kind: ServiceAccount, name: quotient-mps, namespace: "quotient-system"}
---
# The controller fills it.
apiVersion: v1
kind: Secret
metadata:
  name: quotient-self-signed
  namespace: "quotient-system"
  labels:
    app.kubernetes.io/name: quotient
    app.kubernetes.io/component: controller
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quotient-self-signed
rules:
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  verbs: [list, watch]
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [quotient]
  verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: quotient-self-signed
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: quotient-self-signed}
subjects:
- kind: ServiceAccount
  name: quotient-controller
  namespace: quotient-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: quotient-self-signed
  namespace: "quotient-system"
  labels:
    app.kubernetes.io/name: quotient
    app.kubernetes.io/component: controller
rules:
- {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
- {apiGroups: [""], resources: [secrets], resourceNames: [quotient-self-signed], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: quotient-self-signed
  namespace: "quotient-system"
  labels:
    app.kubernetes.io/name: quotient
    app.kubernetes.io/component: controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: quotient-self-signed}
subjects:
- kind: ServiceAccount
  name: quotient-controller
  namespace: quotient-system
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: quotient-controller
  namespace: "quotient-system"
  labels:
    app.kubernetes.io/name: quotient
    app.kubernetes.io/component: controller
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: quotient
      app.kubernetes.io/component: controller
---
apiVersion: v1
kind: Service
metadata:
  name: quotient-webhook
  namespace: "quotient-system"
  labels:
    app.kubernetes.io/name: quotient
    app.kubernetes.io/component: controller
spec:
  selector:
    app.kubernetes.io/name: quotient
    app.kubernetes.io/component: controller
  ports:
  - {name: https, port: 443, targetPort: webhook}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: quotient-controller
  namespace: "quotient-system"
  labels:
    app.kubernetes.io/name: quotient
    app.kubernetes.io/component: controller
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: quotient
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/component: controller
        app.kubernetes.io/name: quotient
      annotations:
        openshift.io/required-scc: restricted-v2
    spec:
      serviceAccountName: quotient-controller
      priorityClassName: "quotient"
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: quotient
            app.kubernetes.io/component: controller
      - topologyKey: topology.kubernetes.io/zone
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: quotient
            app.kubernetes.io/component: controller
      containers:
      - name: controller
        image: "quotient.local/quotient:dev"
        imagePullPolicy: IfNotPresent
        args:
        - controller
        - --device-classes=gpu.nvidia.com,mig.nvidia.com,vfio.gpu.nvidia.com
        - --disable-dialects=
        - --gpu-resources=
        - --health-probe-bind-address=:8081
        - --metrics-bind-address=:8443
        - --namespace=quotient-system
        - --peer-shares=count
        - --pool-models=
        - --reference-model=H100
        - --replace-schedulers=default-scheduler,hami-scheduler,tensor-fusion-scheduler,kai-scheduler,volcano
        - --scale-up-pods=auto
        - --self-signed-secret=quotient-self-signed
        - --shutdown-delay=5s
        - --take-back-after=15m
        - --usage-user-keys=quotient.dev/user,hub.jupyter.org/username
        - --v=0
        - --vgpu-memory-factor=1
        - --webhook-bind-address=:9443
        - --whole-gpus=count
        ports:
        - {name: health, containerPort: 8081}
        - {name: metrics, containerPort: 8443}
        - {name: webhook, containerPort: 9443}
        readinessProbe:
          httpGet: {port: health, path: /readyz}
          periodSeconds: 2
          timeoutSeconds: 2
        livenessProbe:
          httpGet: {port: health, path: /healthz}
          timeoutSeconds: 5
          failureThreshold: 6
        resources:
          requests:
            cpu: 100m
            memory: 128Mi
        securityContext:
          runAsNonRoot: true
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - {name: certificate, mountPath: /etc/quotient/tls, readOnly: true}
      volumes:
      - name: certificate
        secret: {secretName: "quotient-self-signed"}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: quotient-scheduler
  namespace: "quotient-system"
  labels:
    app.kubernetes.io/name: quotient
    app.kubernetes.io/component: scheduler
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: quotient
      app.kubernetes.io/component: scheduler
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: quotient-scheduler
  namespace: "quotient-system"
  labels:
    app.kubernetes.io/name: quotient
    app.kubernetes.io/component: scheduler
data:
  kube-scheduler.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    clientConnection:
      burst: 400
      kubeconfig: /etc/quotient/kubeconfig
      qps: 200
    extenders:
    - bindVerb: bind
      filterVerb: filter
      httpTimeout: 15s
      nodeCacheCapable: true
      preemptVerb: preempt
      prioritizeVerb: prioritize
      urlPrefix: http://127.0.0.1:9444
      weight: 1
    kind: KubeSchedulerConfiguration
    leaderElection:
      leaderElect: true
      leaseDuration: 15s
      renewDeadline: 10s
      resourceName: quotient-kube-scheduler
      resourceNamespace: quotient-system
      retryPeriod: 1s
    percentageOfNodesToScore: 100
    podMaxBackoffSeconds: 2
    profiles:
    - pluginConfig:
      - args:
          ignoredResources:
          - nvidia.com/gpu
          - nvidia.com/gpucores
          - nvidia.com/gpumem
          - nvidia.com/gpumem-percentage
          - nvidia.com/priority
          - quotient.dev/tflops
          - quotient.dev/vram
          - volcano.sh/gpu-memory
          - volcano.sh/gpu-number
          - volcano.sh/vgpu-cores
          - volcano.sh/vgpu-memory
          - volcano.sh/vgpu-memory-percentage
          - volcano.sh/vgpu-number
        name: NodeResourcesFit
      plugins:
        score:
          disabled:
          - name: NodeResourcesFit
          - name: NodeResourcesBalancedAllocation
      schedulerName: quotient
  # kube-scheduler reaches the API server through the extender, on the pod's own loopback and with its own token.
  kubeconfig: |
    apiVersion: v1
    kind: Config
    current-context: extender
    contexts:
    - {name: extender, context: {cluster: extender, user: pod}}
    clusters:
    - {name: extender, cluster: {server: "https://127.0.0.1:9445", insecure-skip-tls-verify: true}}
    users:
    - {name: pod, user: {tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: quotient-scheduler
  namespace: "quotient-system"
  labels:
    app.kubernetes.io/name: quotient
    app.kubernetes.io/component: scheduler
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: quotient
      app.kubernetes.io/component: scheduler
  template:
    metadata:
      labels:
        app.kubernetes.io/component: scheduler
        app.kubernetes.io/name: quotient
      annotations:
        checksum/settings: 7532d8e85e195b7ada92307e84004fb5011bc60ba6763a4aac42a1d7477490ae
        openshift.io/required-scc: nonroot-v2
    spec:
      serviceAccountName: quotient-scheduler
      priorityClassName: "quotient"
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: quotient
            app.kubernetes.io/component: scheduler
      - topologyKey: topology.kubernetes.io/zone
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: quotient
            app.kubernetes.io/component: scheduler
      # As a sidecar the extender starts before kube-scheduler and stops after it.
      initContainers:
      - name: extender
        restartPolicy: Always
        image: "quotient.local/quotient:dev"
        imagePullPolicy: IfNotPresent
        args:
        - scheduler
        - --api-proxy-bind-address=127.0.0.1:9445
        - --evict-from-failed-gpus-after=5m
        - --kube-scheduler-lease=quotient-kube-scheduler
        - --metrics-bind-address=:8443
        - --namespace=quotient-system
        - --v=0
        ports:
        - {name: health, containerPort: 8081}
        - {name: metrics, containerPort: 8443}
        startupProbe:
          httpGet: {port: health, path: /readyz/standby}
          periodSeconds: 1
          failureThreshold: 300
        readinessProbe:
          httpGet: {port: health, path: /readyz/standby}
          periodSeconds: 2
          timeoutSeconds: 2
        livenessProbe:
          httpGet: {port: health, path: /healthz}
          timeoutSeconds: 5
        resources:
          requests:
            cpu: 100m
            memory: 128Mi
        securityContext:
          runAsNonRoot: true
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
        terminationMessagePolicy: FallbackToLogsOnError
      containers:
      - name: kube-scheduler
        image: "registry.k8s.io/kube-scheduler:v1.37.2"
        imagePullPolicy: IfNotPresent
        command: [kube-scheduler, --config=/etc/quotient/kube-scheduler.yaml, --authentication-skip-lookup]
        readinessProbe:
          httpGet: {port: 10259, path: /readyz, scheme: HTTPS}
          periodSeconds: 2
          timeoutSeconds: 2
        # It asks the extender: a kube-scheduler whose extender stays away must give up the lease.
        livenessProbe:
          httpGet: {port: 8081, path: /healthz}
          periodSeconds: 3
          timeoutSeconds: 3
          failureThreshold: 4
        resources:
          requests:
            cpu: 100m
            memory: 128Mi
        securityContext:
          runAsNonRoot: true
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
          # Its image names no user but root.
          runAsUser: 65532
          runAsGroup: 65532
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - {name: settings, mountPath: /etc/quotient, readOnly: true}
      volumes:
      - name: settings
        configMap: {name: quotient-scheduler}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: quotient-agent
  namespace: "quotient-system"
  labels:
    app.kubernetes.io/name: quotient
    app.kubernetes.io/component: agent
spec:
  # Two agents cannot share a node, so there is no surge.
  updateStrategy:
    rollingUpdate: {maxUnavailable: "10%", maxSurge: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: quotient
      app.kubernetes.io/component: agent
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/name: quotient
    spec:
      serviceAccountName: quotient-agent
      priorityClassName: "quotient"
      # NVML names processes by the host's pids.
      hostPID: true
      nodeSelector:
        kubernetes.io/os: linux
        quotient.dev/managed: "true"
      tolerations:
        - operator: Exists
      containers:
      - name: agent
        image: "quotient.local/quotient-agent:dev"
        imagePullPolicy: IfNotPresent
        args:
        - --allocation-policy=pin
        - --cdi-dir=/var/run/cdi
        - --cdi-hook=/usr/bin/nvidia-cdi-hook
        - --driver-root=/driver-root
        - --exclude-numa-resources=
        - --gpu-tflops=
        - --host-driver-root=/
        - --limits=enforce
        - --limits-grace=30s
        - --metrics-bind-address=:8443
        - --mps-dir=/run/quotient/mps
        - --namespace=quotient-system
        - --nri-socket=/var/run/nri/nri.sock
        - --pod-resources-socket=/var/lib/kubelet/pod-resources/kubelet.sock
        - --state-dir=/var/lib/quotient
        - --sys-root=/host/sys
        - --v=0
        env:
        - name: NODE_NAME
          valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
        - {name: NVIDIA_VISIBLE_DEVICES, value: void}
        - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
        ports:
        - {name: health, containerPort: 8081}
        - {name: metrics, containerPort: 8443}
        readinessProbe:
          httpGet: {port: health, path: /readyz}
          periodSeconds: 2
          timeoutSeconds: 2
        livenessProbe:
          httpGet: {port: health, path: /healthz}
          timeoutSeconds: 5
          failureThreshold: 6
        resources:
          requests:
            cpu: 100m
            memory: 64Mi
        securityContext:
          runAsUser: 0
          readOnlyRootFilesystem: true
          privileged: true
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - {name: driver, mountPath: /driver-root, readOnly: true, mountPropagation: HostToContainer}
        - {name: sys, mountPath: /host/sys, readOnly: true}
        - {name: cdi, mountPath: "/var/run/cdi", readOnly: false}
        - {name: mps, mountPath: "/run/quotient/mps", readOnly: true}
        - {name: nri, mountPath: "/var/run/nri", readOnly: true}
        - {name: pod-resources, mountPath: "/var/lib/kubelet/pod-resources", readOnly: true}
        - {name: state, mountPath: "/var/lib/quotient", readOnly: false}
      volumes:
      - name: driver
        hostPath: {path: "/", type: DirectoryOrCreate}
      - name: sys
        hostPath: {path: "/sys", type: Directory}
      - name: cdi
        hostPath: {path: "/var/run/cdi", type: DirectoryOrCreate}
      - name: mps
        hostPath: {path: "/run/quotient/mps", type: DirectoryOrCreate}
      - name: nri
        hostPath: {path: "/var/run/nri", type: DirectoryOrCreate}
      - name: pod-resources
        hostPath: {path: "/var/lib/kubelet/pod-resources", type: DirectoryOrCreate}
      - name: state
        hostPath: {path: "/var/lib/quotient", type: DirectoryOrCreate}
---
# It has no token. On OpenShift it lets the pods be privileged.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: quotient-mps
  namespace: "quotient-system"
  labels:
    app.kubernetes.io/name: quotient
    app.kubernetes.io/component: mps
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: quotient-mps
  namespace: "quotient-system"
  labels:
    app.kubernetes.io/name: quotient
    app.kubernetes.io/component: mps
  # Every share on a node loses its work when this pod ends, so neither an upgrade nor a removal ends it.
  annotations: {helm.sh/resource-policy: keep}
spec:
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels:
      app.kubernetes.io/name: quotient
      app.kubernetes.io/component: mps
  template:
    metadata:
      labels:
        app.kubernetes.io/name: quotient
        app.kubernetes.io/component: mps
    spec:
      serviceAccountName: quotient-mps
      automountServiceAccountToken: false
      priorityClassName: "quotient"
      # NVML names processes by the host's pids.
      hostPID: true
      nodeSelector:
        kubernetes.io/os: linux
        quotient.dev/managed: "true"
      tolerations:
        - operator: Exists
      containers:
      - name: mps
        image: "quotient.local/quotient-agent:dev"
        imagePullPolicy: IfNotPresent
        args:
        - mps
        - --driver-root=/driver-root
        - "--mps-dir=/run/quotient/mps"
        env:
        - {name: NVIDIA_VISIBLE_DEVICES, value: void}
        ports:
        - {name: health, containerPort: 8082}
        readinessProbe:
          httpGet: {port: health, path: /readyz}
          periodSeconds: 2
          timeoutSeconds: 2
        # A restart costs every share its work, so it takes minutes of silence.
        livenessProbe:
          httpGet: {port: health, path: /healthz}
          timeoutSeconds: 10
          failureThreshold: 18
        resources:
          requests:
            cpu: 100m
            memory: 256Mi
        securityContext: {runAsUser: 0, readOnlyRootFilesystem: true, privileged: true}
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - {name: driver, mountPath: /driver-root, readOnly: true, mountPropagation: HostToContainer}
        - {name: mps, mountPath: "/run/quotient/mps"}
      volumes:
      - name: driver
        hostPath: {path: "/", type: DirectoryOrCreate}
      - name: mps
        hostPath: {path: "/run/quotient/mps", type: DirectoryOrCreate}
