# Generated from hack/chart by `make generate`. Do not edit.

image:
  # The registry of the images `quotient` and `quotient-agent`. The default is only the name in their archives, and is not a real registry.
  registry: "quotient.local"
  # The tag of both images. Empty means the chart's `appVersion`. Quote a tag such as `1.0` or `0123456`, or YAML will read it as a number.
  tag: ""
  # Pins the image `quotient` to a digest, written as `sha256:…`. The tag then only shows the version.
  digest: ""
  # Pins the image `quotient-agent` in the same way.
  agentDigest: ""
  # The pull policy of every image.
  pullPolicy: "IfNotPresent"
  # The names of image pull Secrets in the release's namespace.
  pullSecrets: []

# Switches the webhooks off, so that they change and deny no pod.
suspended: false

# The log verbosity. At 1, the decision on every pod is logged.
logVerbosity: 0

certificates:
  # Where the webhooks' certificate comes from: `built-in`, `cert-manager` or `secret`.
  source: "built-in"
  issuerRef:
    # With the source `cert-manager`, the name of an existing issuer. If it is empty, cert-manager creates a CA that is valid for ten years.
    name: ""
    # The issuer's kind: `ClusterIssuer`, `Issuer`, or that of an external issuer.
    kind: "ClusterIssuer"
    # The issuer's API group.
    group: "cert-manager.io"
  # With the source `secret`, the name of a TLS Secret in the release's namespace. Its certificate must be for `quotient-webhook.NAMESPACE.svc`.
  secretName: ""
  # With the source `secret`, the CAs that the API server should trust, as PEM or base64-encoded PEM. Empty means the Secret's `ca.crt`.
  caBundle: ""

controller:
  # The number of replicas. All of them serve the webhooks, and GPU pods are refused while none is running.
  replicas: 2
  # With `count`, pods with whole GPUs are left to their own scheduler and device plugin. With `manage`, Quotient places them.
  wholeGPUs: "count"
  # With `count`, shares in HAMi's, TensorFusion's, KAI's or Volcano's keys are left to that system. With `manage`, Quotient places them. The namespace label `quotient.dev/peer-shares` overrides it.
  peerShares: "count"
  # Up to 32 more resource names of which each unit is one whole GPU, such as `nvidia.com/A100`. They are charged, and left to their device plugin.
  gpuResources: []
  # The DeviceClasses whose ResourceClaims are charged as GPUs. With `[]`, no claim is.
  deviceClasses: ["gpu.nvidia.com", "mig.nvidia.com", "vfio.gpu.nvidia.com"]
  # The schedulers whose pods Quotient may take over.
  replaceSchedulers: ["default-scheduler", "hami-scheduler", "tensor-fusion-scheduler", "kai-scheduler", "volcano"]
  # Dialects whose keys are not read: any of `hami`, `tensorfusion`, `kai`, `volcano`, `alibaba` and `koordinator`.
  disableDialects: []
  # The MiB in one unit of HAMi's and Volcano's memory resources.
  vgpuMemoryFactor: 1
  # A GPU whose model is unknown costs at least as much as this model. It is a catalogue name, or `NAME=TFLOPS/VRAM`.
  referenceModel: "H100"
  # The GPU models of node pools that may be scaled to zero. Each is a catalogue name, or `NAME=TFLOPS/VRAM`.
  poolModels: []
  # How long a released pod may stay unbound in the way of one that could run. It is then evicted, if a controller will replace it. With `0`, none is.
  takeBackAfter: "15m"
  # How many queued pods of a namespace that lack only a node are released anyway, or else its first gang, so that an autoscaler sees them. `auto` means 8 with the Cluster Autoscaler, Karpenter or `poolModels`, and else 0.
  scaleUpPods: "auto"
  # The annotations and labels of a pod, the first of which names the user that its GPU-hours are reported under. With `[]`, no user is recorded.
  usageUserKeys: ["quotient.dev/user", "hub.jupyter.org/username"]
  # Runs the controller in the host's network, for a control plane that cannot reach pod addresses. An upgrade then needs one more node than there are replicas.
  hostNetwork: false
  ports:
    # The port of the webhooks. Firewalls must let the API servers reach it.
    webhook: 9443
    # The port of the probes.
    health: 8081
    # The port of `/metrics`.
    metrics: 8443
  # More command-line flags. The chart does not check them.
  extraArgs: []
  # The resources of Quotient's container.
  resources: {"requests": {"cpu": "100m", "memory": "128Mi"}}
  # The pods' priority class. The default is the chart's own, which is above everything except Kubernetes' critical pods.
  priorityClassName: "quotient"
  # A node selector, which is added to the chart's own.
  nodeSelector: {}
  # The pods' tolerations.
  tolerations: []
  # The pods' affinity.
  affinity: {}
  # More labels for the pods.
  podLabels: {}
  # More annotations for the pods.
  podAnnotations: {}

scheduler:
  # The number of replicas. One of them leads, and managed pods stay Pending while none does.
  replicas: 2
  # How long a GPU is withdrawn for a fault before its pods that a controller will replace are evicted. With `0s`, none is.
  evictFromFailedGPUsAfter: "5m"
  kubeScheduler:
    # The image of Kubernetes' own scheduler, or a mirror of it.
    image: "registry.k8s.io/kube-scheduler"
    # The tag of that image. Empty means the cluster's version at the last install or upgrade.
    tag: ""
    # Pins that image to a digest. You must also set `tag`, and change both when you upgrade Kubernetes.
    digest: ""
    # The most requests per second that kube-scheduler sends to the API server.
    qps: 200
    # The resources of kube-scheduler's container.
    resources: {"requests": {"cpu": "100m", "memory": "128Mi"}}
  # More command-line flags. The chart does not check them.
  extraArgs: []
  # The resources of Quotient's container.
  resources: {"requests": {"cpu": "100m", "memory": "128Mi"}}
  # The pods' priority class. The default is the chart's own, which is above everything except Kubernetes' critical pods.
  priorityClassName: "quotient"
  # A node selector, which is added to the chart's own.
  nodeSelector: {}
  # The pods' tolerations.
  tolerations: []
  # The pods' affinity.
  affinity: {}
  # More labels for the pods.
  podLabels: {}
  # More annotations for the pods.
  podAnnotations: {}

agent:
  driver:
    # Use `host` if NVIDIA's driver and container toolkit are installed on the nodes, and `gpu-operator` if the GPU Operator runs them in containers.
    source: "host"
    # The driver's root folder on the host. Empty means `/`, or `/run/nvidia/driver` under the GPU Operator.
    root: ""
    # The path of `nvidia-cdi-hook` on the host. If it is empty, the hook must be in `/usr/bin`, or in `/usr/local/nvidia/toolkit` under the GPU Operator.
    cdiHook: ""
    # Set this if `root` has no `dev` folder, and the GPUs' device files are in the host's `/dev`.
    hostDevices: false
  # Runs the agent privileged, so that NVML can open the GPUs. Otherwise NVIDIA's runtime must provide them, either as the default runtime or through `runtimeClassName`.
  privileged: true
  # The agent's RuntimeClass. An agent that is not privileged usually needs `nvidia`.
  runtimeClassName: ""
  hostPaths:
    # The folder of the agent's checkpoint.
    state: "/var/lib/quotient"
    # The folder in which the container runtime looks for CDI specs.
    cdi: "/var/run/cdi"
    # The container runtime's NRI socket.
    nriSocket: "/var/run/nri/nri.sock"
    # The kubelet's PodResources socket.
    podResourcesSocket: "/var/lib/kubelet/pod-resources/kubelet.sock"
    # The folder of MPS's sockets and logs.
    mps: "/run/quotient/mps"
    # The host's sysfs.
    sys: "/sys"
  # `pin` confines pods with `numa: strict` to their NUMA nodes. `none` sets no cpuset.
  allocationPolicy: "pin"
  # TFlops to use instead of the catalogue's, each written as `MODEL=TFLOPS`. The first match is used.
  gpuTFlops: []
  # Device resources to leave out of each NUMA node's allocatable, such as `rdma/hca`.
  excludeNUMAResources: []
  # How many agents an upgrade replaces at a time. Agents that are not Ready count towards this number.
  maxUnavailable: "10%"
  # More command-line flags. The chart does not check them.
  extraArgs: []
  # The resources of Quotient's container.
  resources: {"requests": {"cpu": "100m", "memory": "64Mi"}}
  # The pods' priority class. The default is the chart's own, which is above everything except Kubernetes' critical pods.
  priorityClassName: "quotient"
  # A node selector, which is added to the chart's own.
  nodeSelector: {}
  # The pods' tolerations.
  tolerations: [{"operator": "Exists"}]
  # The pods' affinity.
  affinity: {}
  # More labels for the pods.
  podLabels: {}
  # More annotations for the pods.
  podAnnotations: {}

observer:
  # Runs an agent that only measures on every node that is not managed. It shares `agent.driver`, `agent.gpuTFlops` and `agent.hostPaths.podResourcesSocket`.
  enabled: false
  # The RuntimeClass through which NVIDIA's runtime gives the observer the GPUs. Empty means `nvidia` under the GPU Operator, and else the default runtime.
  runtimeClassName: ""
  # Runs the observer privileged, with the driver's folder, for nodes on which NVIDIA's runtime does not give it the GPUs.
  privileged: false
  # More command-line flags. The chart does not check them.
  extraArgs: []
  # The resources of Quotient's container.
  resources: {"requests": {"cpu": "100m", "memory": "64Mi"}}
  # The pods' priority class. The default is the chart's own, which is above everything except Kubernetes' critical pods.
  priorityClassName: "quotient"
  # A node selector, which is added to the chart's own.
  nodeSelector: {}
  # The pods' tolerations.
  tolerations: [{"operator": "Exists"}]
  # The pods' affinity.
  affinity: {}
  # More labels for the pods.
  podLabels: {}
  # More annotations for the pods.
  podAnnotations: {}

limits:
  # `enforce` limits shares through MPS, and stops a container that uses too much VRAM. `warn` also uses MPS, but only reports such a container. `off` enforces no limits and needs no MPS.
  mode: "enforce"
  # How long a container may use too much VRAM before it is stopped.
  grace: "30s"
  mps:
    # The tag of MPS's image. If it is empty, MPS keeps the image that its ready pods run. If there are no such pods, it gets `image.tag` and `image.agentDigest`.
    tag: ""
    # Pins that image to a digest. You must also set `tag`.
    digest: ""
    # The resources of the supervisor and NVIDIA's servers, one for each GPU, together. Do not set a memory limit, because every share on the node loses its work if they are killed.
    resources: {"requests": {"cpu": "100m", "memory": "256Mi"}}

monitoring:
  serviceMonitors:
    # Adds ServiceMonitors, so that the Prometheus Operator scrapes every component with a token that can only read metrics.
    enabled: false
    # The labels by which your Prometheus selects ServiceMonitors, such as `release`.
    labels: {}
    # The scrape interval. The alerts need it to be one minute or less.
    interval: "30s"
  prometheusRule:
    # Adds the alert rules as a PrometheusRule.
    enabled: false
    # The labels by which your Prometheus selects rules.
    labels: {}
  dashboards:
    # Adds the Grafana dashboards as ConfigMaps.
    enabled: false
    # The labels by which Grafana's sidecar selects dashboards.
    labels: {"grafana_dashboard": "1"}
    # The namespace of those ConfigMaps. Empty means the release's namespace.
    namespace: ""

networkPolicies:
  # Adds NetworkPolicies that close every port of Quotient's pods, except those of the webhooks and the metrics.
  enabled: false
  # The NetworkPolicy peers that may call the webhooks. They must include the API servers. Empty means anyone.
  webhookFrom: []
  # The NetworkPolicy peers that may reach the metrics. Empty means anyone.
  metricsFrom: []
