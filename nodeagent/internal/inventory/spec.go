package inventory

import (
	"context"
	"fmt"
	"strings"
	"time"

	cdi "tags.cncf.io/container-device-interface/specs-go"

	"quotient.dev/quotient/nodeagent/device"
)

const (
	// specRetry is how soon an incomplete spec is generated again. Generating one walks the driver's files, so it is not free.
	specRetry = 15 * time.Second
	// specRefresh is how soon a complete spec is generated again, because a reloaded driver can have other device numbers.
	specRefresh = 10 * time.Minute
)

// cachedSpec is the CDI spec that was last generated.
type cachedSpec struct {
	// key names the driver version and the cards that it was generated for.
	key      string
	expires  time.Time
	spec     *cdi.Spec
	cardErrs map[string]error
	err      error
}

// keepSpec makes sure that the runtime has a CDI spec of the cards that respond. It returns the errors of single cards by
// UUID, and an error that affects all of them.
func (inv *Inventory) keepSpec(ctx context.Context, found device.Inventory) (map[string]error, error) {
	var uuids []string
	var key strings.Builder
	for _, c := range found.Cards {
		if c.Problem == nil && !c.MIG {
			uuids = append(uuids, c.UUID)
			fmt.Fprintln(&key, found.DriverVersion, c.UUID, c.Minor)
		}
	}
	cached := &inv.spec
	if len(uuids) == 0 {
		*cached = cachedSpec{}
		return nil, nil
	}
	if now := inv.config.Clock.Now(); cached.key != key.String() || !now.Before(cached.expires) {
		cached.key = key.String()
		cached.spec, cached.cardErrs, cached.err = inv.config.Driver.Spec(ctx, uuids)
		cached.expires = now.Add(specRefresh)
		if cached.err != nil || len(cached.cardErrs) > 0 {
			cached.expires = now.Add(specRetry)
		}
	}
	if cached.err != nil || len(cached.cardErrs) == len(uuids) {
		return cached.cardErrs, cached.err
	}
	if err := inv.config.Host.KeepSpec(cached.spec); err != nil {
		return cached.cardErrs, fmt.Errorf("%w; free some space there, or point --cdi-dir at a writable folder that the runtime reads", err)
	}
	return cached.cardErrs, nil
}
