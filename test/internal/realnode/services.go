//go:build linux

package realnode

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"time"

	"quotient.dev/quotient/test/internal/controlplane"
	"quotient.dev/quotient/test/sandbox"
)

// The sandbox gives Services their addresses from this network, and the first to the API server's own.
const serviceNetwork, apiService = "10.96.0.0/16", "10.96.0.1:443"

// proxySysctls are those that kube-proxy would rewrite by default. No namespace covers the first.
var proxySysctls = []string{"net/netfilter/nf_conntrack_max", "net/netfilter/nf_conntrack_buckets", "net/ipv4/conf/all/route_localnet"}

// Address returns the address at which pods reach the Machine.
func (*Machine) Address() netip.Addr { return netip.MustParseAddr(address) }

// StartProxy starts kube-proxy, and returns once pods and the Machine's own programs reach Services by their cluster
// IPs. The sandbox must be a bare one on the Machine's address. Nothing serves DNS.
func (n *Node) StartProxy(ctx context.Context, cluster *sandbox.Sandbox) error {
	const health, kubeconfig = "127.0.0.1:10256", "/run/node/kube-proxy.kubeconfig"
	// A connection needs some route before kube-proxy's rules can redirect it.
	if err := errors.Join(ip("route add "+serviceNetwork+" dev "+bridge), cluster.WriteKubeconfig(kubeconfig, "system:kube-proxy")); err != nil {
		return err
	}
	proxy := n.NewProcess(n.programs[controlplane.Proxy], "http://"+health+"/healthz", "--kubeconfig="+kubeconfig, "--healthz-bind-address="+health,
		"--proxy-mode=iptables", "--iptables-min-sync-period=0", "--nodeport-addresses=primary", "--oom-score-adj=0", "-v=2",
		// Answers from one pod to another then pass through the rules even if the kernel has no br_netfilter.
		"--masquerade-all",
		// With these it writes no sysctl.
		"--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0", "--iptables-localhost-nodeports=false")
	if err := proxy.Start(ctx); err != nil {
		return err
	}
	return proxy.await(ctx, func(ctx context.Context) error {
		connection, err := (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "tcp", apiService)
		if err != nil {
			return err
		}
		return connection.Close()
	})
}
