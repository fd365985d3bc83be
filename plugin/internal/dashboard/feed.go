package dashboard

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/plugin/internal/cmdutil"
	"quotient.dev/quotient/plugin/view"
)

const (
	// The pause between two frames is at least minPause, and at least pauseFactor times as long as the first took to make.
	minPause    = time.Second
	pauseFactor = 5
	// A watch on a server that hangs reports no error, so the feed also probes the server with a small list.
	probeEvery   = 5 * time.Second
	probeTimeout = 15 * time.Second
)

// feed follows the cluster, and makes frames while somebody asks for them.
type feed struct {
	client  client.WithWatch
	scope   view.Scope
	context string
	hidden  []view.Kind
	sources []*source

	changed atomic.Bool
	// model is that of the newest frame.
	model atomic.Pointer[view.Model]
	// probeHealth is the last probe's outcome.
	probeHealth health

	mu        sync.Mutex
	last      *frame
	notBefore time.Time
}

// frame is all that the page shows. Equal frames in a row are one pointer.
type frame struct{ json []byte }

// content is the JSON of a frame. Only the embedded page reads it.
type content struct {
	Context string `json:"context"`
	// Model is nil until everything has been listed.
	Model  *view.Model `json:"model"`
	Hidden []view.Kind `json:"hidden,omitempty"`
	// History says that /usage is served.
	History bool `json:"history,omitempty"`
	// Problem says why the model may have been out of date since Since.
	Problem string    `json:"problem,omitempty"`
	Since   time.Time `json:"since,omitzero"`
}

// newFeed finds out what the user may see. With widen, that is every namespace if they may list it all.
func newFeed(ctx context.Context, c client.WithWatch, s view.Scope, widen bool) (*feed, error) {
	f := &feed{client: c, scope: s}
	everywhere := view.Scope{QuotientNamespace: s.QuotientNamespace}
	if widen && probe(ctx, c, everywhere, view.Quotas) == nil && probe(ctx, c, everywhere, view.Pods) == nil {
		f.scope = everywhere
	}
	for _, kind := range []view.Kind{view.Quotas, view.Pods, view.GPUNodes, view.Nodes, view.Leases, view.Claims, view.Slices, view.Classes, view.Events, view.Teams} {
		// Whoever asks for every namespace must at least be able to list its quotas.
		required := kind == view.Quotas && f.scope.Namespace == ""
		err := probe(ctx, c, f.scope, kind)
		switch {
		case err == nil:
			f.sources = append(f.sources, newSource(kind, &f.changed))
		case apierrors.IsForbidden(err) && !required:
			f.hidden = append(f.hidden, kind)
		case !kind.Unserved(err):
			return nil, fmt.Errorf("listing %s: %w", kind, err)
		}
	}
	if slices.Contains(f.hidden, view.Quotas) && slices.Contains(f.hidden, view.Pods) {
		return nil, fmt.Errorf("you may list neither the quotas nor the pods of namespace %s; name your namespace with -n", f.scope.Namespace)
	}
	return f, nil
}

func probe(ctx context.Context, c client.Reader, s view.Scope, kind view.Kind) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	list, options := s.Query(kind)
	options.Limit = 1
	return c.List(ctx, list, options)
}

// run follows the cluster until ctx ends.
func (f *feed) run(ctx context.Context) {
	for _, s := range f.sources {
		go s.follow(ctx, f.client, f.scope)
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(probeEvery):
		}
		f.probeHealth.note(probe(ctx, f.client, f.scope, f.sources[0].kind))
		f.changed.Store(true) // A Lease expires without any event.
	}
}

// current returns the newest frame, and makes one first if that is due.
func (f *feed) current() *frame {
	f.mu.Lock()
	defer f.mu.Unlock()
	began := time.Now()
	if began.Before(f.notBefore) {
		return f.last
	}
	changed := f.changed.Swap(false)
	if !changed && f.last != nil {
		return f.last
	}
	c := f.content(began)
	data, err := json.Marshal(c)
	if err != nil {
		data, _ = json.Marshal(content{Problem: err.Error(), Since: began}) // These fields cannot fail.
	}
	if f.last == nil || !bytes.Equal(data, f.last.json) {
		f.last = &frame{data}
	}
	if c.Model != nil {
		f.model.Store(c.Model)
		f.notBefore = time.Now().Add(max(minPause, pauseFactor*time.Since(began)))
	}
	return f.last
}

func (f *feed) content(now time.Time) content {
	c := content{Context: f.context, Hidden: f.hidden, History: true}
	in := &view.Objects{Namespace: f.scope.Namespace, Hidden: f.hidden}
	listed := true
	failures := []*failure{f.probeHealth.Load()}
	for _, s := range f.sources {
		listed = listed && s.listed.Load()
		failures = append(failures, s.health.Load())
		for _, object := range s.List() {
			in.Add(object)
		}
	}
	for _, failed := range failures {
		if failed == nil {
			continue
		}
		// The model is built as of the last contact. Otherwise every Lease would expire, and every agent would look silent.
		if failed.since.Before(now) {
			now = failed.since
		}
		err := failed.err
		if apierrors.IsNotFound(err) { // For a list, this means that the CRD was deleted.
			err = &meta.NoKindMatchError{}
		}
		c.Problem = cmp.Or(c.Problem, cmdutil.Line(err))
		c.Since = now
	}
	if listed {
		c.Model = new(view.Build(in, now))
	}
	return c
}

// health holds a failure for as long as it lasts. It has one writer at a time.
type health struct{ atomic.Pointer[failure] }

type failure struct {
	err   error
	since time.Time
}

func (h *health) note(err error) {
	before := h.Load()
	switch {
	case err == nil || errors.Is(err, context.Canceled):
		h.Store(nil)
	case before != nil:
		h.Store(&failure{err, before.since})
	default:
		h.Store(&failure{err, time.Now()})
	}
}
