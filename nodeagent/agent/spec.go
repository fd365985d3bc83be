package agent

import (
	"context"
	"fmt"
	"strings"
	"time"

	cdi "tags.cncf.io/container-device-interface/specs-go"

	"quotient.dev/quotient/nodeagent/device"
)

const (
	// specRetry is how soon a spec that lacked something is made again. Making one walks the driver's files.
	specRetry = 15 * time.Second
	// specRefresh is how soon a whole one is, since a driver that is loaded anew can have other device numbers.
	specRefresh = 10 * time.Minute
)

// spec is the CDI spec that was last made.
type spec struct {
	// of names the driver and cards that it was made for.
	of      string
	expires time.Time
	spec    *cdi.Spec
	failed  map[string]error
	err     error
}

// keepSpec makes sure that the runtime has a CDI spec of the cards that answer. It returns the errors of single cards, and that of the whole.
func (a *Agent) keepSpec(ctx context.Context, inventory device.Inventory) (map[string]error, error) {
	var uuids []string
	var of strings.Builder
	for _, c := range inventory.Cards {
		if c.Problem == nil && !c.MIG {
			uuids = append(uuids, c.UUID)
			fmt.Fprintln(&of, inventory.DriverVersion, c.UUID, c.Minor)
		}
	}
	s, now := &a.spec, a.Clock.Now()
	if len(uuids) == 0 {
		*s = spec{}
		return nil, nil
	}
	if s.of != of.String() || !now.Before(s.expires) {
		s.spec, s.failed, s.err = a.Driver.Spec(ctx, uuids)
		if s.of, s.expires = of.String(), now.Add(specRefresh); s.err != nil || len(s.failed) > 0 {
			s.expires = now.Add(specRetry)
		}
	}
	if s.err != nil || len(s.failed) == len(uuids) {
		return s.failed, s.err
	}
	if err := a.Host.KeepSpec(s.spec); err != nil {
		return s.failed, fmt.Errorf("%w; free some space there, or point --cdi-dir at a writable folder that the runtime reads", err)
	}
	return s.failed, nil
}
