package metering

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/usage"
)

// +kubebuilder:rbac:groups=quotient.dev,resources=gpuusages,verbs=get;list;create;update;delete

const (
	// After a pod's start, or a new leader's, the time between two writes of a namespace doubles from firstInterval to writeInterval.
	// A failover can then lose only a part of a young pod's time.
	firstInterval, writeInterval = 5 * time.Second, 5 * time.Minute
	// After a change that a new leader could not see, a record is written in soonDelay, and in delayPerSeries more for each of its series.
	soonDelay, delayPerSeries = time.Second, 100 * time.Millisecond
	// writesPerSecond holds for all namespaces together, which take turns. It lets a thousand be written in writeInterval.
	writesPerSecond, writeBurst = 3.5, 10
	// pageSize bounds the records that are in memory at once.
	pageSize = 50
	// maxVersions is the schema's.
	maxVersions = 1024
)

func (m *Meter) writeIn(a *account, interval time.Duration) {
	a.interval = min(max(interval, firstInterval), writeInterval)
	m.due.AddAfter(a.namespace, a.interval+time.Duration(a.series)*delayPerSeries)
}

func (m *Meter) writeSoon(a *account) {
	m.due.AddAfter(a.namespace, soonDelay+time.Duration(a.series)*delayPerSeries)
}

// recall opens an account for each namespace with a record of this month or the last, which a week may reach into.
func (m *Meter) recall(ctx context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, err := m.refresh(ctx); err != nil {
		return err
	}
	m.opened = now()
	clear(m.accounts)
	thisMonth := usage.MonthOf(m.opened)
	for _, month := range []time.Time{thisMonth, thisMonth.AddDate(0, -1, 0)} {
		for page := (v1alpha1.GPUUsageList{}); ; {
			options := []client.ListOption{client.MatchingLabels{v1alpha1.LabelMonth: month.Format(usage.MonthLayout)}, client.Limit(pageSize), client.Continue(page.Continue)}
			page = v1alpha1.GPUUsageList{}
			if err := m.options.Live.List(ctx, &page, options...); err != nil {
				return err
			}
			for i := range page.Items {
				m.recallRecord(&page.Items[i])
			}
			if page.Continue == "" {
				break
			}
		}
	}
	return nil
}

// recallRecord must get a namespace's newest record first. It takes what it can of a damaged one, which the next write sets aside.
func (m *Meter) recallRecord(object *v1alpha1.GPUUsage) {
	r, _ := usage.Decode(object)
	if r == nil {
		return
	}
	a := m.accounts[r.Namespace]
	if a == nil {
		if r.CountedUntil.IsZero() {
			r.CountedUntil = usage.Earliest(m.opened, r.Month.AddDate(0, 1, 0))
		}
		a = m.openAccount(r.Namespace, r.CountedUntil)
		a.recalled, a.series = r.Versions, len(r.Series)
	}
	a.Recall(r)
}

// writeRecords writes the namespaces that are due, one at a time.
func (m *Meter) writeRecords(ctx context.Context) {
	limiter := rate.NewLimiter(writesPerSecond, writeBurst)
	for {
		namespace, ended := m.due.Get()
		if ended || limiter.Wait(ctx) != nil {
			return
		}
		if !m.attempt(ctx, "Could not write a GPUUsage record; trying again", func(ctx context.Context) error { return m.writeOldest(ctx, namespace) }) {
			m.due.AddAfter(namespace, retryPause)
		}
		m.due.Done(namespace)
	}
}

// writeOldest stores the oldest span of a namespace. A span that may not have been stored is tried again as it is.
func (m *Meter) writeOldest(ctx context.Context, namespace string) error {
	a, span, isRetry := m.oldestSpan(namespace)
	if span == nil {
		return nil
	}
	series, err := m.store(ctx, namespace, span)
	if err != nil {
		return fmt.Errorf("namespace %s: %w", namespace, err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if a.series, a.unwritten = series, a.unwritten[1:]; len(a.unwritten) > 0 || isRetry {
		m.due.Add(namespace)
	} else if a.Unsealed() {
		m.writeIn(a, 2*a.interval)
	}
	return nil
}

// oldestSpan seals a namespace's account unless it still has spans, and reports whether it had.
// It waits while the caches are behind, since this leader might not last until it could correct the record.
func (m *Meter) oldestSpan(namespace string) (a *account, oldest *usage.Span, had bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if a = m.accounts[namespace]; a == nil {
		return nil, nil, false
	}
	if had = len(a.unwritten) > 0; !had && !m.lag.isBehind() {
		versions := map[string]string{}
		for uid, version := range a.versions {
			if len(versions) < maxVersions {
				versions[string(uid)] = version
			}
		}
		a.unwritten = a.Seal(now(), versions)
	}
	if len(a.unwritten) > 0 {
		return a, a.unwritten[0], had
	}
	if a.Unsealed() { // The caches are behind, or the last leader's clock was ahead.
		m.writeSoon(a)
	}
	return a, nil, false
}

// store adds a span to its record, and returns the number of series that this then has.
func (m *Meter) store(ctx context.Context, namespace string, span *usage.Span) (series int, err error) {
	r, stored := usage.NewRecord(namespace, span.From), &v1alpha1.GPUUsage{}
	err = m.options.Live.Get(ctx, client.ObjectKey{Name: r.Name()}, stored)
	if apierrors.IsNotFound(err) {
		span.AddTo(r)
		return len(r.Series), m.options.Client.Create(ctx, r.Encode())
	} else if err != nil {
		return 0, err
	}
	r, damage := usage.Decode(stored)
	if !span.AddTo(r) {
		return len(r.Series), nil
	}
	if damage != nil {
		if err := m.setAside(ctx, stored, damage); err != nil {
			return 0, err
		}
	}
	next := r.Encode()
	stored.Spec = next.Spec
	for key, value := range next.Labels {
		metav1.SetMetaDataLabel(&stored.ObjectMeta, key, value)
	}
	return len(r.Series), m.options.Client.Update(ctx, stored)
}

// setAside keeps a copy of a damaged record, which is about to lose the parts that cannot be read. Nothing but an admin deletes it.
func (m *Meter) setAside(ctx context.Context, stored *v1alpha1.GPUUsage, damage error) error {
	kept := &v1alpha1.GPUUsage{
		ObjectMeta: metav1.ObjectMeta{Name: stored.Name + ".damaged-" + stored.ResourceVersion, Labels: map[string]string{v1alpha1.LabelDamaged: "true"}},
		Spec:       stored.Spec,
	}
	for _, key := range []string{v1alpha1.LabelNamespace, v1alpha1.LabelMonth} {
		if value, found := stored.Labels[key]; found {
			kept.Labels[key] = value
		}
	}
	if err := m.options.Client.Create(ctx, kept); err != nil {
		return client.IgnoreAlreadyExists(err)
	}
	m.damaged.Add(1)
	m.options.Recorder.Eventf(stored, nil, corev1.EventTypeWarning, reason.EventDamagedUsage, "Count",
		"%v. Counting goes on from the parts that can be read, and the whole is kept as GPUUsage %s.", damage, kept.Name)
	return nil
}

// expireRecords deletes, once a day, those whose month ended more than usage.KeptMonths ago.
func (m *Meter) expireRecords(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		var expired []client.Object
		m.persist(ctx, "Could not list the GPUUsage records to delete old ones", func(ctx context.Context) (err error) {
			expired, err = m.listExpired(ctx)
			return err
		})
		limiter := rate.NewLimiter(1, writeBurst)
		for _, object := range expired {
			if limiter.Wait(ctx) == nil {
				m.attempt(ctx, "Could not delete an old GPUUsage record", func(ctx context.Context) error { return client.IgnoreNotFound(m.options.Client.Delete(ctx, object)) })
			}
		}
	}, usage.Day)
}

func (m *Meter) listExpired(ctx context.Context) (expired []client.Object, err error) {
	oldest := usage.MonthOf(now()).AddDate(0, -usage.KeptMonths, 0)
	for next := ""; ; {
		page := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: "GPUUsageList"}}
		if err := m.options.Live.List(ctx, page, client.Limit(10*pageSize), client.Continue(next)); err != nil {
			return nil, err
		}
		for i := range page.Items {
			if _, month, err := usage.ParseName(page.Items[i].Name); err == nil && month.Before(oldest) {
				expired = append(expired, &v1alpha1.GPUUsage{ObjectMeta: metav1.ObjectMeta{Name: page.Items[i].Name}})
			}
		}
		if next = page.Continue; next == "" {
			return expired, nil
		}
	}
}
