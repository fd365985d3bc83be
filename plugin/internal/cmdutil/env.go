// Package cmdutil holds what the commands of the kubectl plugin have in common: kubectl's flags, the cluster's client,
// output formats, and errors that fit on one line.
package cmdutil

import (
	"fmt"
	"net"
	"time"

	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/internal/manager"
)

// Env holds what a command needs from outside: the standard streams, kubectl's flags and the cluster.
type Env struct {
	genericiooptions.IOStreams
	Flags *genericclioptions.ConfigFlags
	// Connect returns a client with the user's own rights. Tests replace it.
	Connect func() (client.WithWatch, error)
}

// NewEnv returns an Env that connects to the cluster that its Flags name, once they have been parsed.
func NewEnv(streams genericiooptions.IOStreams) *Env {
	e := &Env{IOStreams: streams, Flags: genericclioptions.NewConfigFlags(true)}
	e.Connect = func() (client.WithWatch, error) { return e.NewClient(rest.NoWarnings{}) }
	return e
}

// NewClient returns a client like Connect's that passes the server's warnings to this handler.
func (e *Env) NewClient(warnings rest.WarningHandlerWithContext) (client.WithWatch, error) {
	config, err := e.Config()
	if err != nil {
		return nil, err
	}
	scheme, err := manager.Scheme()
	if err != nil {
		return nil, err
	}
	config.WarningHandler = nil
	config.WarningHandlerWithContext = warnings
	return client.NewWithWatch(config, client.Options{Scheme: scheme})
}

// dialTimeout bounds the wait for a cluster that does not answer at all.
const dialTimeout = 5 * time.Second

// Config returns the settings that Connect uses, for a command that needs another client.
func (e *Env) Config() (*rest.Config, error) {
	config, err := e.Flags.ToRESTConfig()
	if err != nil {
		return nil, noCluster(err)
	}
	config = rest.CopyConfig(config)
	config.QPS = -1 // No client-side rate limit.
	config.WarningHandler = rest.NoWarnings{}
	config.Dial = (&net.Dialer{Timeout: dialTimeout, KeepAlive: 30 * time.Second}).DialContext
	return config, nil
}

// Namespace returns the namespace of --namespace or else of the context, and whether the flag set it. If all is true it returns "".
func (e *Env) Namespace(all bool) (name string, explicit bool, err error) {
	if all {
		return "", false, nil
	}
	name, explicit, err = e.Flags.ToRawKubeConfigLoader().Namespace()
	if err != nil {
		return "", false, noCluster(err)
	}
	return name, explicit, nil
}

func noCluster(err error) error {
	return fmt.Errorf("finding the cluster: %w; set KUBECONFIG, or pass --kubeconfig", err)
}
