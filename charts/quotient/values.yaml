# Generated from hack/chart by `make generate`. Do not edit.

image:
  # Holds the images `quotient` and `quotient-agent`. The default is the name in their archives, and cannot be pulled from.
  registry: "quotient.local"
  # Their tag. Empty means the chart's `appVersion`. Quote one such as `1.0` or `0123456`, which YAML reads as another number.
  tag: ""
  # Pins the image `quotient`, as `sha256:…`. The tag then only names the version.
  digest: ""
  # The same for `quotient-agent`.
  agentDigest: ""
  # For every image.
  pullPolicy: "IfNotPresent"
  # Names of Secrets in the release's namespace.
  pullSecrets: []

# Sends no pod to the webhooks, so that none is rewritten or refused.
suspended: false

# 1 logs the decision on every pod.
logVerbosity: 0

certificates:
  # Where the webhooks' certificate comes from: `built-in`, `cert-manager` or `secret`.
  source: "built-in"
  issuerRef:
    # An existing issuer for `cert-manager`. Empty makes a CA that lasts ten years.
    name: ""
    # `ClusterIssuer`, `Issuer`, or an external issuer's kind.
    kind: "ClusterIssuer"
    # The issuer's API group.
    group: "cert-manager.io"
  # For `secret`: a TLS Secret in the release's namespace, for `quotient-webhook.NAMESPACE.svc`.
  secretName: ""
  # For `secret`: the CAs that the API server trusts, as PEM or its base64. Empty reads the Secret's `ca.crt`.
  caBundle: ""

controller:
  # All serve the webhooks. While none does, GPU pods are refused.
  replicas: 2
  # `count` leaves pods with whole GPUs to their own scheduler and device plugin; `manage` places them too.
  wholeGPUs: "count"
  # `count` leaves shares in HAMi's, TensorFusion's, KAI's or Volcano's keys to that system; `manage` places them. The namespace label `quotient.dev/peer-shares` overrides it.
  peerShares: "count"
  # Up to 32 further resources of which each unit is one whole GPU, such as `nvidia.com/A100`. They are charged, and left to their device plugin.
  gpuResources: []
  # Schedulers that Quotient stands in for.
  replaceSchedulers: ["default-scheduler", "hami-scheduler", "tensor-fusion-scheduler", "kai-scheduler", "volcano"]
  # Any of `hami`, `tensorfusion`, `kai`, `volcano`, `alibaba` and `koordinator`, whose keys are then not read.
  disableDialects: []
  # MiB in one unit of HAMi's and Volcano's memory.
  vgpuMemoryFactor: 1
  # The least that an unknown card costs: a catalogue name, or `NAME=TFLOPS/VRAM`.
  referenceModel: "H100"
  # Models of node pools that may be scaled to zero, in the same form.
  poolModels: []
  # For a control plane that cannot reach pods' addresses. An upgrade then needs one node more than there are replicas.
  hostNetwork: false
  ports:
    # A firewall must let the API servers reach it.
    webhook: 9443
    # Of the probes.
    health: 8081
    # Of `/metrics`.
    metrics: 8443
  # Further flags, which are not checked before they are used.
  extraArgs: []
  # Of Quotient's container.
  resources: {"requests": {"cpu": "100m", "memory": "128Mi"}}
  # The chart's own class is above every pod but Kubernetes' critical ones.
  priorityClassName: "quotient"
  # Added to the chart's own.
  nodeSelector: {}
  # Of the pods.
  tolerations: []
  # Of the pods.
  affinity: {}
  # Added to the chart's own.
  podLabels: {}
  # Added to the chart's own.
  podAnnotations: {}

scheduler:
  # One leads. While none does, managed pods stay Pending.
  replicas: 2
  kubeScheduler:
    # Kubernetes' own scheduler, or a mirror of it.
    image: "registry.k8s.io/kube-scheduler"
    # Empty means the cluster's version at the last install or upgrade.
    tag: ""
    # Pins that image. It needs `tag`, and you move both when you upgrade Kubernetes.
    digest: ""
    # Its requests to the API server in a second.
    qps: 200
    # Of its container.
    resources: {"requests": {"cpu": "100m", "memory": "128Mi"}}
  # Further flags, which are not checked before they are used.
  extraArgs: []
  # Of Quotient's container.
  resources: {"requests": {"cpu": "100m", "memory": "128Mi"}}
  # The chart's own class is above every pod but Kubernetes' critical ones.
  priorityClassName: "quotient"
  # Added to the chart's own.
  nodeSelector: {}
  # Of the pods.
  tolerations: []
  # Of the pods.
  affinity: {}
  # Added to the chart's own.
  podLabels: {}
  # Added to the chart's own.
  podAnnotations: {}

agent:
  driver:
    # `host` if NVIDIA's driver and container toolkit are installed on the nodes, `gpu-operator` if that runs them in containers.
    source: "host"
    # The host's folder of the driver. Empty means `/`, or `/run/nvidia/driver` under the GPU Operator.
    root: ""
    # The host's path of `nvidia-cdi-hook`. Empty looks in `/usr/bin`, or `/usr/local/nvidia/toolkit` under the GPU Operator.
    cdiHook: ""
    # Set it if `root` has no `dev` folder, so that the GPUs' devices are in the host's `/dev`.
    hostDevices: false
  # Lets NVML open the GPUs. Without it NVIDIA's runtime must provide them, as the default or by `runtimeClassName`.
  privileged: true
  # Usually `nvidia`, where the agent is not privileged.
  runtimeClassName: ""
  hostPaths:
    # Holds the checkpoint.
    state: "/var/lib/quotient"
    # Where the runtime reads CDI specs.
    cdi: "/var/run/cdi"
    # The runtime's.
    nriSocket: "/var/run/nri/nri.sock"
    # The kubelet's.
    podResourcesSocket: "/var/lib/kubelet/pod-resources/kubelet.sock"
    # Holds MPS's sockets and shared memory. It must be on a shared mount.
    mps: "/run/quotient/mps"
    # The host's sysfs.
    sys: "/sys"
  # `pin` confines strict pods to their NUMA nodes; `none` sets no cpuset.
  allocationPolicy: "pin"
  # `MODEL=TFLOPS`, in place of the catalogue's. The first match counts.
  gpuTFlops: []
  # Device resources to leave out of NUMA allocatable, such as `rdma/hca`.
  excludeNUMAResources: []
  # Agents that an upgrade replaces at once. One that is not Ready counts.
  maxUnavailable: "10%"
  # Further flags, which are not checked before they are used.
  extraArgs: []
  # Of Quotient's container.
  resources: {"requests": {"cpu": "100m", "memory": "64Mi"}}
  # The chart's own class is above every pod but Kubernetes' critical ones.
  priorityClassName: "quotient"
  # Added to the chart's own.
  nodeSelector: {}
  # Of the pods.
  tolerations: [{"operator": "Exists"}]
  # Of the pods.
  affinity: {}
  # Added to the chart's own.
  podLabels: {}
  # Added to the chart's own.
  podAnnotations: {}

limits:
  # `enforce` caps shares through MPS, and stops a container that uses too much VRAM; `warn` caps and only reports; `off` needs no MPS.
  mode: "enforce"
  # How long a container may use too much before it is stopped.
  grace: "30s"
  mps:
    # Of its image. Empty keeps the tag and digest that ready MPS pods run, and is otherwise `image.tag` with `image.agentDigest`.
    tag: ""
    # Pins that image. It needs `tag`.
    digest: ""
    # Of the `/dev/shm` that a node's shares have in common, as `16Gi` or a part of its memory.
    shmSize: "50%"
    # Of the supervisor and NVIDIA's server together. Set no memory limit: every share loses its work at a kill.
    resources: {"requests": {"cpu": "100m", "memory": "256Mi"}}

monitoring:
  serviceMonitors:
    # Has the Prometheus Operator scrape every pod, with a token that can only read metrics.
    enabled: false
    # Those that your Prometheus selects by, such as `release`.
    labels: {}
    # At most a minute, which the alerts rely on.
    interval: "30s"
  prometheusRule:
    # Adds the alert rules.
    enabled: false
    # Those that your Prometheus selects by.
    labels: {}
  dashboards:
    # Adds the Grafana dashboards as ConfigMaps.
    enabled: false
    # Those that Grafana's sidecar selects by.
    labels: {"grafana_dashboard": "1"}
    # Empty means the release's.
    namespace: ""

networkPolicies:
  # Closes every port of Quotient's pods but the webhooks' and the metrics'.
  enabled: false
  # NetworkPolicy peers that may call the webhooks, which must cover the API servers. Empty means anyone.
  webhookFrom: []
  # Peers that may reach the metrics. Empty means anyone.
  metricsFrom: []
