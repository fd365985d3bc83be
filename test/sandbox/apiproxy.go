package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/manifests"
	"quotient.dev/quotient/scheduler/apiproxy"
)

func (s *Sandbox) schedulerTokenFile() string { return s.dir.path("pki", "scheduler.token") }

// writeSchedulerToken makes a token for Quotient's kube-scheduler, since a client certificate cannot pass through a proxy.
func (s *Sandbox) writeSchedulerToken(apiServerFile string) error {
	token := rand.Text()
	line := fmt.Appendf(nil, "%s,%s,,\"system:serviceaccounts,system:serviceaccounts:%s\"\n", token, manifests.SchedulerUser(v1alpha1.DefaultNamespace), v1alpha1.DefaultNamespace)
	return errors.Join(replaceFile(apiServerFile, line), replaceFile(s.schedulerTokenFile(), []byte(token)))
}

// planAPIProxy returns kube-scheduler's kubeconfig, and the flags with which an extender serves the proxy that it leads to.
//
// The sandbox has one kube-scheduler for all extenders, and it must outlive any of them. So this process serves the
// proxy, unless the only extender is being measured, whose cost must include it.
func (s *Sandbox) planAPIProxy(accountKubeconfig string, replicas int) (kubeconfig string, flags []string, err error) {
	const name = "api-proxy"
	address, kubeconfig := s.ports.any(), s.dir.path("pki", "quotient-kube-scheduler.kubeconfig")
	data, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: address.https(), InsecureSkipTLSVerify: true}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {TokenFile: s.schedulerTokenFile()}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
	if err = errors.Join(err, replaceFile(kubeconfig, data)); err != nil {
		return "", nil, err
	}
	if replicas == 1 && s.options.Profile {
		return kubeconfig, []string{"--api-proxy-bind-address=" + address.address()}, nil
	}
	apiServer, err := clientcmd.BuildConfigFromFlags("", accountKubeconfig)
	if err != nil {
		return "", nil, err
	}
	listener, err := net.Listen("tcp", address.address())
	if err != nil {
		return "", nil, err
	}
	s.background(func(ctx context.Context) error { return apiproxy.Serve(ctx, listener, apiServer) })
	return kubeconfig, nil, nil
}
