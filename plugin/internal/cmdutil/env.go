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

// Env is the world as a command sees it.
type Env struct {
	genericiooptions.IOStreams
	Flags *genericclioptions.ConfigFlags
	// Connect gives a client with the user's own rights. Tests replace it.
	Connect func() (client.WithWatch, error)
}

// NewEnv returns an Env whose cluster is the one that its Flags come to name.
func NewEnv(streams genericiooptions.IOStreams) *Env {
	e := &Env{IOStreams: streams, Flags: genericclioptions.NewConfigFlags(true)}
	e.Connect = func() (client.WithWatch, error) { return e.NewClient(rest.NoWarnings{}) }
	return e
}

// NewClient returns a client like Connect's, which hands the server's warnings to this handler.
func (e *Env) NewClient(warnings rest.WarningHandlerWithContext) (client.WithWatch, error) {
	config, err := e.Config()
	if err != nil {
		return nil, err
	}
	scheme, err := manager.Scheme()
	if err != nil {
		return nil, err
	}
	config.WarningHandler, config.WarningHandlerWithContext = nil, warnings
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
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	config.Dial = (&net.Dialer{Timeout: dialTimeout, KeepAlive: 30 * time.Second}).DialContext
	return config, nil
}

// Namespace returns the namespace of --namespace or of the context, and whether it was the flag's. With all, it is empty.
func (e *Env) Namespace(all bool) (name string, explicit bool, err error) {
	if all {
		return "", false, nil
	}
	if name, explicit, err = e.Flags.ToRawKubeConfigLoader().Namespace(); err != nil {
		return "", false, noCluster(err)
	}
	return name, explicit, nil
}

func noCluster(err error) error {
	return fmt.Errorf("finding the cluster: %w; set KUBECONFIG, or pass --kubeconfig", err)
}
