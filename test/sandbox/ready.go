package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/objects"
)

// patience bounds each wait of a start. It is long since a laptop may be busy, and a program that dies is reported at once.
const patience = 3 * time.Minute

// await calls check until it passes. Its last error says what did not happen.
func await(ctx context.Context, check func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var last error
	for {
		began := time.Now()
		err := check(limited)
		if err == nil {
			return nil
		}
		if last == nil || limited.Err() == nil {
			last = err
		}
		select {
		case <-limited.Done():
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return fmt.Errorf("not ready after %s: %w", patience, last)
		case <-time.After(max(probeEager, 2*time.Since(began))): // A costly check must not hold up what it waits for.
		}
	}
}

// serve checks that these processes pass their probes.
func (s *Sandbox) serve(processes ...*process) func(context.Context) error {
	return func(context.Context) error {
		for _, p := range processes {
			if !p.serves() {
				return fmt.Errorf("%s does not serve; see %s", p.name, s.logFile(p))
			}
		}
		return nil
	}
}

func (s *Sandbox) extenderLeads(ctx context.Context) error {
	if s.statusOf(ctx, s.extenderURL+"/nodes/-") != http.StatusNotFound {
		return fmt.Errorf("no extender leads; see %s", s.dir.path("logs"))
	}
	return nil
}

func (s *Sandbox) typesServed(ctx context.Context) error {
	return errors.Join(s.client.List(ctx, &v1alpha1.GPUResourceQuotaList{}, client.Limit(1)),
		s.client.List(ctx, &v1alpha1.GPULedgerList{}, client.Limit(1)), s.client.List(ctx, &v1alpha1.GPUNodeList{}, client.Limit(1)))
}

// led checks that a lease has been renewed since the sandbox began to start.
func (s *Sandbox) led(name string) func(context.Context) error {
	return func(ctx context.Context) error {
		var lease coordinationv1.Lease
		if err := s.client.Get(ctx, client.ObjectKey{Namespace: v1alpha1.DefaultNamespace, Name: name}, &lease); err != nil {
			return err
		}
		if holder := lease.Spec.HolderIdentity; holder == nil || *holder == "" || lease.Spec.RenewTime.Before(&metav1.MicroTime{Time: s.began}) {
			return fmt.Errorf("no replica holds the lease %s", name)
		}
		return nil
	}
}

// takesPods checks for the account without which no pod is admitted.
func (s *Sandbox) takesPods(ctx context.Context) error {
	return s.client.Get(ctx, client.ObjectKey{Namespace: metav1.NamespaceDefault, Name: "default"}, &corev1.ServiceAccount{})
}

// admits checks that pods can be created, and that the API server has loaded each webhook and the policies. It does so
// by dry runs that must be refused, since a resumed cluster may have quotas that would refuse any other.
func (s *Sandbox) admits(ctx context.Context) error {
	if err := s.takesPods(ctx); err != nil {
		return err
	}
	binding := &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Name: "probe", Annotations: map[string]string{v1alpha1.AnnotationAllocation: ""}},
		Target:     corev1.ObjectReference{Name: "probe"},
	}
	for refusal, object := range map[string]client.Object{
		`"mutate-pod.quotient.dev" denied`:     objects.Pod("probe", objects.VRAM("none")),
		`"validate-quota.quotient.dev" denied`: objects.VRAMQuota("probe", "1"),
		`'quotient-bindings' denied`:           binding,
	} {
		object.SetNamespace(corev1.NamespaceNodeLease)
		if err := s.client.Create(ctx, object, client.DryRunAll); err == nil {
			return fmt.Errorf("the API server accepted an invalid %T", object)
		} else if !strings.Contains(err.Error(), refusal) {
			return err
		}
	}
	return nil
}
