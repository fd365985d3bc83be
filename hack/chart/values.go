package main

import (
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/nodeagent/mps"
)

type fields = map[string]any

var none = []string{}

// values returns every value of the chart. Once released, each keeps its name and meaning.
func values() setting {
	return group("",
		group("image",
			value("registry", "quotient.local", repository, "Holds the images `quotient` and `quotient-agent`. The default is the name in their archives, and cannot be pulled from."),
			value("tag", "", orInteger(tagPattern), "Their tag. Empty means the chart's `appVersion`. Quote one such as `1.0` or `0123456`, which YAML reads as another number."),
			value("digest", "", digest, "Pins the image `quotient`, as `sha256:…`. The tag then only names the version."),
			value("agentDigest", "", digest, "The same for `quotient-agent`."),
			value("pullPolicy", "IfNotPresent", oneOf("Always", "IfNotPresent", "Never"), "For every image."),
			value("pullSecrets", none, listOf(schema{"anyOf": []schema{name, object(map[string]schema{"name": name})}}), "Names of Secrets in the release's namespace."),
		),
		value("suspended", false, boolean, "Sends no pod to the webhooks, so that none is rewritten or refused."),
		value("logVerbosity", 0, between(0, 10), "1 logs the decision on every pod."),
		group("certificates",
			value("source", "built-in", oneOf("built-in", "cert-manager", "secret"), "Where the webhooks' certificate comes from: `built-in`, `cert-manager` or `secret`."),
			group("issuerRef",
				value("name", "", maybeName, "An existing issuer for `cert-manager`. Empty makes a CA that lasts ten years."),
				value("kind", "ClusterIssuer", text, "`ClusterIssuer`, `Issuer`, or an external issuer's kind."),
				value("group", "cert-manager.io", name, "The issuer's API group."),
			),
			value("secretName", "", maybeName, "For `secret`: a TLS Secret in the release's namespace, for `quotient-webhook.NAMESPACE.svc`."),
			value("caBundle", "", text, "For `secret`: the CAs that the API server trusts, as PEM or its base64. Empty reads the Secret's `ca.crt`."),
		),
		controller(), scheduler(), agent(), limits(), monitoring(),
		group("networkPolicies",
			value("enabled", false, boolean, "Closes every port of Quotient's pods but the webhooks' and the metrics'."),
			value("webhookFrom", none, peers, "NetworkPolicy peers that may call the webhooks, which must cover the API servers. Empty means anyone."),
			value("metricsFrom", none, peers, "Peers that may reach the metrics. Empty means anyone."),
		),
	)
}

func requests(cpu, memory string) fields {
	return fields{"requests": fields{"cpu": cpu, "memory": memory}}
}

// component adds the values that every component has to its own.
func component(title, memory string, tolerations []fields, own ...setting) setting {
	return group(title, append(own,
		value("extraArgs", none, flags, "Further flags, which are not checked before they are used."),
		value("resources", requests("100m", memory), resources, "Of Quotient's container."),
		value("priorityClassName", "quotient", maybeName, "The chart's own class is above every pod but Kubernetes' critical ones."),
		value("nodeSelector", fields{}, mapOf(text), "Added to the chart's own."),
		value("tolerations", tolerations, listOf(toleration), "Of the pods."),
		value("affinity", fields{}, affinity, "Of the pods."),
		value("podLabels", fields{}, mapOf(text), "Added to the chart's own."),
		value("podAnnotations", fields{}, mapOf(text), "Added to the chart's own."),
	)...)
}

func controller() setting {
	return component("controller", "128Mi", []fields{},
		value("replicas", 2, between(1, 20), "All serve the webhooks. While none does, GPU pods are refused."),
		value("wholeGPUs", "count", oneOf("count", "manage"), "`count` leaves pods with whole GPUs to their own scheduler and device plugin; `manage` places them too."),
		value("peerShares", "count", oneOf("count", "manage"), "`count` leaves shares in HAMi's, TensorFusion's, KAI's or Volcano's keys to that system; `manage` places them. "+
			"The namespace label `quotient.dev/peer-shares` overrides it."),
		value("gpuResources", none, listOf(resourceName), "Up to 32 further resources of which each unit is one whole GPU, such as `nvidia.com/A100`. They are charged, and left to their device plugin."),
		value("replaceSchedulers", dialect.Schedulers(), listOf(name), "Schedulers that Quotient stands in for."),
		value("disableDialects", none, listOf(oneOf(dialect.Peers()...)), "Any of `hami`, `tensorfusion`, `kai`, `volcano`, `alibaba` and `koordinator`, whose keys are then not read."),
		value("vgpuMemoryFactor", 1, between(1, 1<<20), "MiB in one unit of HAMi's and Volcano's memory."),
		value("referenceModel", gpu.DefaultReference, model, "The least that an unknown card costs: a catalogue name, or `NAME=TFLOPS/VRAM`."),
		value("poolModels", none, listOf(model), "Models of node pools that may be scaled to zero, in the same form."),
		value("hostNetwork", false, boolean, "For a control plane that cannot reach pods' addresses. An upgrade then needs one node more than there are replicas."),
		group("ports",
			value("webhook", 9443, port, "A firewall must let the API servers reach it."),
			value("health", 8081, port, "Of the probes."),
			value("metrics", 8443, port, "Of `/metrics`."),
		),
	)
}

func scheduler() setting {
	return component("scheduler", "128Mi", []fields{},
		value("replicas", 2, between(1, 20), "One leads. While none does, managed pods stay Pending."),
		group("kubeScheduler",
			value("image", "registry.k8s.io/kube-scheduler", repository, "Kubernetes' own scheduler, or a mirror of it."),
			value("tag", "", matching(tagPattern), "Empty means the cluster's version at the last install or upgrade."),
			value("digest", "", digest, "Pins that image. It needs `tag`, and you move both when you upgrade Kubernetes."),
			value("qps", 200, between(1, 100_000), "Its requests to the API server in a second."),
			value("resources", requests("100m", "128Mi"), resources, "Of its container."),
		),
	)
}

func agent() setting {
	return component("agent", "64Mi", []fields{{"operator": "Exists"}},
		group("driver",
			value("source", "host", oneOf("host", "gpu-operator"), "`host` if NVIDIA's driver and container toolkit are installed on the nodes, `gpu-operator` if that runs them in containers."),
			value("root", "", maybePath, "The host's folder of the driver. Empty means `/`, or `/run/nvidia/driver` under the GPU Operator."),
			value("cdiHook", "", maybePath, "The host's path of `nvidia-cdi-hook`. Empty looks in `/usr/bin`, or `/usr/local/nvidia/toolkit` under the GPU Operator."),
			value("hostDevices", false, boolean, "Set it if `root` has no `dev` folder, so that the GPUs' devices are in the host's `/dev`."),
		),
		value("privileged", true, boolean, "Lets NVML open the GPUs. Without it NVIDIA's runtime must provide them, as the default or by `runtimeClassName`."),
		value("runtimeClassName", "", maybeName, "Usually `nvidia`, where the agent is not privileged."),
		group("hostPaths",
			value("state", "/var/lib/quotient", hostPath, "Holds the checkpoint."),
			value("cdi", "/var/run/cdi", hostPath, "Where the runtime reads CDI specs."),
			value("nriSocket", "/var/run/nri/nri.sock", hostPath, "The runtime's."),
			value("podResourcesSocket", "/var/lib/kubelet/pod-resources/kubelet.sock", hostPath, "The kubelet's."),
			value("mps", string(mps.DefaultDir), hostPath, "Holds MPS's sockets and shared memory. It must be on a shared mount."),
			value("sys", "/sys", hostPath, "The host's sysfs."),
		),
		value("allocationPolicy", "pin", oneOf("pin", "none"), "`pin` confines strict pods to their NUMA nodes; `none` sets no cpuset."),
		value("gpuTFlops", none, listOf(matching(`^[^=,]*[A-Za-z0-9][^=,]*= *`+amountPattern+` *$`)), "`MODEL=TFLOPS`, in place of the catalogue's. The first match counts."),
		value("excludeNUMAResources", none, listOf(matching(`^[^/,]+/[^/,]+$`)), "Device resources to leave out of NUMA allocatable, such as `rdma/hca`."),
		value("maxUnavailable", "10%", orInteger(`^([1-9][0-9]?|100)%$`), "Agents that an upgrade replaces at once. One that is not Ready counts."),
	)
}

func limits() setting {
	return group("limits",
		value("mode", "enforce", schema{"enum": []any{"enforce", "warn", "off", false}}, // YAML reads a bare off as false.
			"`enforce` caps shares through MPS, and stops a container that uses too much VRAM; `warn` caps and only reports; `off` needs no MPS."),
		value("grace", "30s", matching(`^([0-9]{1,4}s|[0-9]{1,2}m([0-9]{1,2}s)?)$`), "How long a container may use too much before it is stopped."),
		group("mps",
			value("tag", "", orInteger(tagPattern), "Of its image. Empty keeps the tag and digest that ready MPS pods run, and is otherwise `image.tag` with `image.agentDigest`."),
			value("digest", "", digest, "Pins that image. It needs `tag`."),
			value("shmSize", "50%", matching(`^([1-9][0-9]{0,6}[MG]i|([1-9][0-9]?|100)%)$`), "Of the `/dev/shm` that a node's shares have in common, as `16Gi` or a part of its memory."),
			value("resources", requests("100m", "256Mi"), resources, "Of the supervisor and NVIDIA's server together. Set no memory limit: every share loses its work at a kill."),
		),
	)
}

func monitoring() setting {
	return group("monitoring",
		group("serviceMonitors",
			value("enabled", false, boolean, "Has the Prometheus Operator scrape every pod, with a token that can only read metrics."),
			value("labels", fields{}, mapOf(text), "Those that your Prometheus selects by, such as `release`."),
			value("interval", "30s", matching(`^(([1-9]|[1-5][0-9]|60)s|1m)$`), "At most a minute, which the alerts rely on."),
		),
		group("prometheusRule",
			value("enabled", false, boolean, "Adds the alert rules."),
			value("labels", fields{}, mapOf(text), "Those that your Prometheus selects by."),
		),
		group("dashboards",
			value("enabled", false, boolean, "Adds the Grafana dashboards as ConfigMaps."),
			value("labels", fields{"grafana_dashboard": "1"}, mapOf(text), "Those that Grafana's sidecar selects by."),
			value("namespace", "", maybeName, "Empty means the release's."),
		),
	)
}
