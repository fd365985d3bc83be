package main

import (
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/usage"
	"quotient.dev/quotient/nodeagent/mps"
	"quotient.dev/quotient/quota/autoscaler"
)

type fields = map[string]any

var none = []string{}

// values returns every value of the chart. Once released, each keeps its name and meaning.
func values() setting {
	return group("",
		group("image",
			value("registry", "quotient.local", repository, "The registry of the images `quotient` and `quotient-agent`. The default is only the name in their archives, and is not a real registry."),
			value("tag", "", orInteger(tagPattern), "The tag of both images. Empty means the chart's `appVersion`. Quote a tag such as `1.0` or `0123456`, or YAML will read it as a number."),
			value("digest", "", digest, "Pins the image `quotient` to a digest, written as `sha256:…`. The tag then only shows the version."),
			value("agentDigest", "", digest, "Pins the image `quotient-agent` in the same way."),
			value("pullPolicy", "IfNotPresent", oneOf("Always", "IfNotPresent", "Never"), "The pull policy of every image."),
			value("pullSecrets", none, listOf(schema{"anyOf": []schema{name, object(map[string]schema{"name": name})}}), "The names of image pull Secrets in the release's namespace."),
		),
		value("suspended", false, boolean, "Switches the webhooks off, so that they change and deny no pod."),
		value("logVerbosity", 0, between(0, 10), "The log verbosity. At 1, the decision on every pod is logged."),
		group("certificates",
			value("source", "built-in", oneOf("built-in", "cert-manager", "secret"), "Where the webhooks' certificate comes from: `built-in`, `cert-manager` or `secret`."),
			group("issuerRef",
				value("name", "", maybeName, "With the source `cert-manager`, the name of an existing issuer. If it is empty, cert-manager creates a CA that is valid for ten years."),
				value("kind", "ClusterIssuer", text, "The issuer's kind: `ClusterIssuer`, `Issuer`, or that of an external issuer."),
				value("group", "cert-manager.io", name, "The issuer's API group."),
			),
			value("secretName", "", maybeName, "With the source `secret`, the name of a TLS Secret in the release's namespace. Its certificate must be for `quotient-webhook.NAMESPACE.svc`."),
			value("caBundle", "", text, "With the source `secret`, the CAs that the API server should trust, as PEM or base64-encoded PEM. Empty means the Secret's `ca.crt`."),
		),
		controller(), scheduler(), agent(), observer(), limits(), monitoring(),
		group("networkPolicies",
			value("enabled", false, boolean, "Adds NetworkPolicies that close every port of Quotient's pods, except those of the webhooks and the metrics."),
			value("webhookFrom", none, peers, "The NetworkPolicy peers that may call the webhooks. They must include the API servers. Empty means anyone."),
			value("metricsFrom", none, peers, "The NetworkPolicy peers that may reach the metrics. Empty means anyone."),
		),
	)
}

func requests(cpu, memory string) fields {
	return fields{"requests": fields{"cpu": cpu, "memory": memory}}
}

// component adds the values that every component has to its own.
func component(title, memory string, tolerations []fields, own ...setting) setting {
	return group(title, append(own,
		value("extraArgs", none, flags, "More command-line flags. The chart does not check them."),
		value("resources", requests("100m", memory), resources, "The resources of Quotient's container."),
		value("priorityClassName", "quotient", maybeName, "The pods' priority class. The default is the chart's own, which is above everything except Kubernetes' critical pods."),
		value("nodeSelector", fields{}, mapOf(text), "A node selector, which is added to the chart's own."),
		value("tolerations", tolerations, listOf(toleration), "The pods' tolerations."),
		value("affinity", fields{}, affinity, "The pods' affinity."),
		value("podLabels", fields{}, mapOf(text), "More labels for the pods."),
		value("podAnnotations", fields{}, mapOf(text), "More annotations for the pods."),
	)...)
}

func controller() setting {
	return component("controller", "128Mi", []fields{},
		value("replicas", 2, between(1, 20), "The number of replicas. All of them serve the webhooks, and GPU pods are refused while none is running."),
		value("wholeGPUs", "count", oneOf("count", "manage"), "With `count`, pods with whole GPUs are left to their own scheduler and device plugin. With `manage`, Quotient places them."),
		value("peerShares", "count", oneOf("count", "manage"), "With `count`, shares in HAMi's, TensorFusion's, KAI's or Volcano's keys are left to that system. With `manage`, Quotient places them. "+
			"The namespace label `quotient.dev/peer-shares` overrides it."),
		value("gpuResources", none, listOf(resourceName), "Up to 32 more resource names of which each unit is one whole GPU, such as `nvidia.com/A100`. They are charged, and left to their device plugin."),
		value("deviceClasses", pricing.DefaultDeviceClasses(), listOf(name), "The DeviceClasses whose ResourceClaims are charged as GPUs. With `[]`, no claim is."),
		value("replaceSchedulers", dialect.Schedulers(), listOf(name), "The schedulers whose pods Quotient may take over."),
		value("disableDialects", none, listOf(oneOf(dialect.Peers()...)), "Dialects whose keys are not read: any of `hami`, `tensorfusion`, `kai`, `volcano`, `alibaba` and `koordinator`."),
		value("vgpuMemoryFactor", 1, between(1, 1<<20), "The MiB in one unit of HAMi's and Volcano's memory resources."),
		value("referenceModel", gpu.DefaultReference, model, "A GPU whose model is unknown costs at least as much as this model. It is a catalogue name, or `NAME=TFLOPS/VRAM`."),
		value("poolModels", none, listOf(model), "The GPU models of node pools that may be scaled to zero. Each is a catalogue name, or `NAME=TFLOPS/VRAM`."),
		value("takeBackAfter", "15m", schema{"type": []string{"string", "integer"}, "pattern": `^(0|([0-9]{1,4}[hms]){1,3})$`, "minimum": 0, "maximum": 0},
			"How long a released pod may stay unbound in the way of one that could run. It is then evicted, if a controller will replace it. With `0`, none is."),
		value("scaleUpPods", autoscaler.Auto, schema{"type": []string{"string", "integer"}, "pattern": `^(auto|[0-9]{1,4}|10000)$`, "minimum": 0, "maximum": autoscaler.MaxPods},
			"How many queued pods of a namespace that lack only a node are released anyway, or else its first gang, so that an autoscaler sees them. "+
				"`auto` means 8 with the Cluster Autoscaler, Karpenter or `poolModels`, and else 0."),
		value("usageUserKeys", usage.DefaultUserKeys(), listOf(matching(`^([a-z0-9.-]+/)?[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?$`)),
			"The annotations and labels of a pod, the first of which names the user that its GPU-hours are reported under. With `[]`, no user is recorded."),
		value("hostNetwork", false, boolean, "Runs the controller in the host's network, for a control plane that cannot reach pod addresses. An upgrade then needs one more node than there are replicas."),
		group("ports",
			value("webhook", 9443, port, "The port of the webhooks. Firewalls must let the API servers reach it."),
			value("health", 8081, port, "The port of the probes."),
			value("metrics", 8443, port, "The port of `/metrics`."),
		),
	)
}

func scheduler() setting {
	return component("scheduler", "128Mi", []fields{},
		value("replicas", 2, between(1, 20), "The number of replicas. One of them leads, and managed pods stay Pending while none does."),
		value("evictFromFailedGPUsAfter", "5m", matching(`^([0-9]{1,4}[hms]){1,3}$`),
			"How long a GPU is withdrawn for a fault before its pods that a controller will replace are evicted. With `0s`, none is."),
		group("kubeScheduler",
			value("image", "registry.k8s.io/kube-scheduler", repository, "The image of Kubernetes' own scheduler, or a mirror of it."),
			value("tag", "", matching(tagPattern), "The tag of that image. Empty means the cluster's version at the last install or upgrade."),
			value("digest", "", digest, "Pins that image to a digest. You must also set `tag`, and change both when you upgrade Kubernetes."),
			value("qps", 200, between(1, 100_000), "The most requests per second that kube-scheduler sends to the API server."),
			value("resources", requests("100m", "128Mi"), resources, "The resources of kube-scheduler's container."),
		),
	)
}

func agent() setting {
	return component("agent", "64Mi", []fields{{"operator": "Exists"}},
		group("driver",
			value("source", "host", oneOf("host", "gpu-operator"), "Use `host` if NVIDIA's driver and container toolkit are installed on the nodes, and `gpu-operator` if the GPU Operator runs them in containers."),
			value("root", "", maybePath, "The driver's root folder on the host. Empty means `/`, or `/run/nvidia/driver` under the GPU Operator."),
			value("cdiHook", "", maybePath, "The path of `nvidia-cdi-hook` on the host. If it is empty, the hook must be in `/usr/bin`, or in `/usr/local/nvidia/toolkit` under the GPU Operator."),
			value("hostDevices", false, boolean, "Set this if `root` has no `dev` folder, and the GPUs' device files are in the host's `/dev`."),
		),
		value("privileged", true, boolean, "Runs the agent privileged, so that NVML can open the GPUs. Otherwise NVIDIA's runtime must provide them, either as the default runtime or through `runtimeClassName`."),
		value("runtimeClassName", "", maybeName, "The agent's RuntimeClass. An agent that is not privileged usually needs `nvidia`."),
		group("hostPaths",
			value("state", "/var/lib/quotient", hostPath, "The folder of the agent's checkpoint."),
			value("cdi", "/var/run/cdi", hostPath, "The folder in which the container runtime looks for CDI specs."),
			value("nriSocket", "/var/run/nri/nri.sock", hostPath, "The container runtime's NRI socket."),
			value("podResourcesSocket", "/var/lib/kubelet/pod-resources/kubelet.sock", hostPath, "The kubelet's PodResources socket."),
			value("mps", string(mps.DefaultDir), hostPath, "The folder of MPS's sockets and logs."),
			value("sys", "/sys", hostPath, "The host's sysfs."),
		),
		value("allocationPolicy", "pin", oneOf("pin", "none"), "`pin` confines pods with `numa: strict` to their NUMA nodes. `none` sets no cpuset."),
		value("gpuTFlops", none, listOf(matching(`^[^=,]*[A-Za-z0-9][^=,]*= *`+amountPattern+` *$`)), "TFlops to use instead of the catalogue's, each written as `MODEL=TFLOPS`. The first match is used."),
		value("excludeNUMAResources", none, listOf(matching(`^[^/,]+/[^/,]+$`)), "Device resources to leave out of each NUMA node's allocatable, such as `rdma/hca`."),
		value("maxUnavailable", "10%", orInteger(`^([1-9][0-9]?|100)%$`), "How many agents an upgrade replaces at a time. Agents that are not Ready count towards this number."),
	)
}

func observer() setting {
	return component("observer", "64Mi", []fields{{"operator": "Exists"}},
		value("enabled", false, boolean, "Runs an agent that only measures on every node that is not managed. It shares `agent.driver`, `agent.gpuTFlops` and `agent.hostPaths.podResourcesSocket`."),
		value("runtimeClassName", "", maybeName, "The RuntimeClass through which NVIDIA's runtime gives the observer the GPUs. Empty means `nvidia` under the GPU Operator, and else the default runtime."),
		value("privileged", false, boolean, "Runs the observer privileged, with the driver's folder, for nodes on which NVIDIA's runtime does not give it the GPUs."),
	)
}

func limits() setting {
	return group("limits",
		value("mode", "enforce", schema{"enum": []any{"enforce", "warn", "off", false}}, // YAML reads a bare off as false.
			"`enforce` limits shares through MPS, and stops a container that uses too much VRAM. `warn` also uses MPS, but only reports such a container. `off` enforces no limits and needs no MPS."),
		value("grace", "30s", matching(`^([0-9]{1,4}s|[0-9]{1,2}m([0-9]{1,2}s)?)$`), "How long a container may use too much VRAM before it is stopped."),
		group("mps",
			value("tag", "", orInteger(tagPattern), "The tag of MPS's image. If it is empty, MPS keeps the image that its ready pods run. If there are no such pods, it gets `image.tag` and `image.agentDigest`."),
			value("digest", "", digest, "Pins that image to a digest. You must also set `tag`."),
			value("resources", requests("100m", "256Mi"), resources, "The resources of the supervisor and NVIDIA's servers, one for each GPU, together. Do not set a memory limit, because every share on the node loses its work if they are killed."),
		),
	)
}

func monitoring() setting {
	return group("monitoring",
		group("serviceMonitors",
			value("enabled", false, boolean, "Adds ServiceMonitors, so that the Prometheus Operator scrapes every component with a token that can only read metrics."),
			value("labels", fields{}, mapOf(text), "The labels by which your Prometheus selects ServiceMonitors, such as `release`."),
			value("interval", "30s", matching(`^(([1-9]|[1-5][0-9]|60)s|1m)$`), "The scrape interval. The alerts need it to be one minute or less."),
		),
		group("prometheusRule",
			value("enabled", false, boolean, "Adds the alert rules as a PrometheusRule."),
			value("labels", fields{}, mapOf(text), "The labels by which your Prometheus selects rules."),
		),
		group("dashboards",
			value("enabled", false, boolean, "Adds the Grafana dashboards as ConfigMaps."),
			value("labels", fields{"grafana_dashboard": "1"}, mapOf(text), "The labels by which Grafana's sidecar selects dashboards."),
			value("namespace", "", maybeName, "The namespace of those ConfigMaps. Empty means the release's namespace."),
		),
	)
}
