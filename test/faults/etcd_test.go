//go:build faults

package faults

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/client-go/kubernetes/scheme"

	"quotient.dev/quotient/test/faults/history"
	"quotient.dev/quotient/test/internal/expect"
)

type fields = map[string]any

// everything is etcd's notation for all keys, as both ends of a range.
var everything = []byte{0}

type record struct {
	Key, Value []byte
	Revision   int64 `json:"mod_revision,string"`
}

// answer has what the suite reads of etcd's JSON gateway.
type answer struct {
	Header struct {
		Revision int64 `json:",string"`
	}
	Kvs    []record
	Result struct {
		Canceled bool
		Events   []struct{ Kv record }
	}
}

// callEtcd gives each answer to a request, of which a watch has many.
func (w *world) callEtcd(ctx context.Context, method string, request fields, each func(answer)) error {
	address, transport := w.Etcd()
	call, err := http.NewRequestWithContext(ctx, http.MethodPost, address+"/v3/"+method, strings.NewReader(expect.JSON(request)))
	if err != nil {
		return err
	}
	response, err := transport.RoundTrip(call)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(response.Body)
		return fmt.Errorf("etcd's %s: %s", method, text)
	}
	for decoder := json.NewDecoder(response.Body); decoder.More(); {
		var a answer
		if err := decoder.Decode(&a); err != nil {
			return err
		}
		each(a)
	}
	return nil
}

func (w *world) askEtcd(method string, request fields) (last answer) {
	w.t.Helper()
	eventually(w.t, func() error { return w.callEtcd(w.t.Context(), method, request, func(a answer) { last = a }) })
	return last
}

func (w *world) revision() int64 {
	return w.askEtcd("kv/range", fields{"key": everything}).Header.Revision
}

// recorder follows etcd itself, so it misses no write while the API server restarts, and has all kinds in their one order.
type recorder struct {
	stop func()
	// watches is the controllers' link.
	watches *link
	// latency is the time.Duration of the last create of a plain pod. A watch lags about as much when the cores are overloaded.
	latency atomic.Int64

	mu       sync.Mutex
	entries  []history.Entry
	revision int64
	err      error
}

func (r *recorder) add(kv record, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.revision = max(r.revision, kv.Revision)
	e := history.Entry{Revision: kv.Revision, At: time.Now(), Key: strings.TrimPrefix(strings.TrimPrefix(string(kv.Key), "/registry/"), "quotient.dev/"), Found: found}
	e.HeldUp = max(r.watches.left(&r.watches.held), 0) + time.Duration(r.latency.Load())
	kind, _, _ := strings.Cut(e.Key, "/")
	target, wanted := fields{"pods": nil, "resourceclaims": nil, "gpuresourcequotas": &e.Quota, "gpuledgers": &e.Ledger, "gpunodes": &e.Node, "gputeams": &e.Team, "gpuusages": &e.Usage}[kind]
	var err error
	switch {
	case !wanted:
		return
	case len(kv.Value) == 0:
	case kind == "resourceclaims":
		e.Claim = &resourcev1.ResourceClaim{}
		_, _, err = scheme.Codecs.UniversalDeserializer().Decode(kv.Value, nil, e.Claim)
	case kind == "pods":
		e.Pod = &corev1.Pod{}
		_, _, err = scheme.Codecs.UniversalDeserializer().Decode(kv.Value, nil, e.Pod)
	default:
		err = json.NewDecoder(bytes.NewReader(kv.Value)).Decode(target)
	}
	r.entries, r.err = append(r.entries, e), errors.Join(r.err, err)
}

func (r *recorder) reached() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.revision
}

// record starts the history afresh from what etcd holds, which are the writes up to the revision kept.
func (w *world) record(kept int64) {
	r, all := &w.recorder, w.askEtcd("kv/range", fields{"key": everything, "range_end": everything})
	r.entries, r.revision = append(r.entries, history.Entry{Revision: kept, At: time.Now(), Restart: true}), all.Header.Revision
	for _, kv := range all.Kvs {
		r.add(kv, true)
	}
	r.stop = background(w.t.Context(), func(ctx context.Context) {
		_ = w.callEtcd(ctx, "watch", fields{"create_request": fields{"key": everything, "range_end": everything, "start_revision": r.reached() + 1}}, func(a answer) {
			for _, event := range a.Result.Events {
				r.add(event.Kv, false)
			}
		}) // A history that stops short is found by its reader.
	}, 100*time.Millisecond)
}

// history returns every write up to now.
func (w *world) history() []history.Entry {
	w.t.Helper()
	r, now := &w.recorder, w.revision()
	eventually(w.t, func() error {
		if reached := r.reached(); reached < now {
			return fmt.Errorf("the history stops at revision %d of %d", reached, now)
		}
		return nil
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	must(w.t, r.err)
	return slices.Clip(r.entries) // Entries are only ever added.
}

// replay returns the checker's state after every write up to now.
func (w *world) replay() *history.State {
	w.t.Helper()
	w.state.CatchUp(w.history())
	return w.state
}

// saveEtcd copies etcd's folder while that stands still, as a snapshot of its disk would.
func (w *world) saveEtcd() {
	w.t.Helper()
	must(w.t, errors.Join(w.signal("etcd", syscall.SIGSTOP), os.RemoveAll(w.path("snapshot")),
		os.CopyFS(w.path("snapshot"), os.DirFS(w.path("etcd"))), w.signal("etcd", syscall.SIGCONT)))
}

// restoreEtcd follows etcd's advice for Kubernetes: the revision is moved past the lost ones, and those are marked as compacted.
// Quotient is not restarted, but the API server is away for longer than a leader goes on without it.
func (w *world) restoreEtcd() {
	w.t.Helper()
	w.thawed.Wait()
	resumeAPI, away := w.Suspend("kube-apiserver"), time.After(12*time.Second)
	w.history()
	w.recorder.stop()
	lost := w.revision()
	resumeEtcd := w.Suspend("etcd")
	must(w.t, errors.Join(os.RemoveAll(w.path("etcd")), os.CopyFS(w.path("etcd"), os.DirFS(w.path("snapshot"))), resumeEtcd(w.t.Context())))
	kept := w.revision()
	revision := kept
	for revision <= lost+1 {
		revision = w.askEtcd("kv/put", fields{"key": []byte("bump")}).Header.Revision
	}
	w.askEtcd("kv/compaction", fields{"revision": revision})
	w.record(kept)
	<-away
	must(w.t, resumeAPI(w.t.Context()))
}

func (w *world) path(elements ...string) string {
	return filepath.Join(append([]string{w.dir}, elements...)...)
}
