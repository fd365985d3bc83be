//go:build faults

package faults

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"
)

// link is the way from one of Quotient's accounts to the API server.
type link struct {
	mu sync.Mutex
	// Until these times, watches are held up, the answers to writes are lost, and writes arrive after their sender has given up.
	held, lossy, late time.Time
	// cuts is closed to end the watches that are open.
	cuts chan struct{}
	// lost counts the writes that committed with no answer.
	lost int
}

var errBroken = errors.New("the connection broke")

func (l *link) set(until *time.Time, span time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	*until = time.Now().Add(span)
}

// hold holds up the watches. It lets an earlier hold end first, so that the history knows how long each write can be delayed.
func (l *link) hold(span time.Duration) {
	if left := l.left(&l.held); left > 0 {
		time.Sleep(left + time.Second)
	}
	l.set(&l.held, span)
}

func (l *link) left(until *time.Time) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Until(*until)
}

func (l *link) cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.cuts)
	l.cuts = make(chan struct{})
}

func (l *link) committedInVain() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lost
}

// linked sends requests over a link.
type linked struct {
	*link
	next http.RoundTripper
}

func (l linked) RoundTrip(request *http.Request) (*http.Response, error) {
	// Leases have faults of their own, and events promise nothing.
	matters := request.Method != http.MethodGet && !strings.Contains(request.URL.Path, "/leases") && !strings.Contains(request.URL.Path, "/events")
	switch {
	case request.URL.Query().Get("watch") == "true":
		return l.watch(request)
	case matters && l.left(&l.late) > 0:
		body, err := io.ReadAll(request.Body)
		later := request.Clone(context.WithoutCancel(request.Context()))
		later.Body = io.NopCloser(bytes.NewReader(body))
		time.AfterFunc(l.left(&l.late), func() { l.sendInVain(later) })
		return nil, errors.Join(errBroken, err)
	case matters && l.left(&l.lossy) > 0:
		l.sendInVain(request)
		return nil, errBroken
	}
	return l.next.RoundTrip(request)
}

func (l linked) sendInVain(request *http.Request) {
	if response, err := l.next.RoundTrip(request); err == nil && response.Body.Close() == nil && response.StatusCode < http.StatusBadRequest {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.lost++
	}
}

func (l linked) watch(request *http.Request) (*http.Response, error) {
	l.mu.Lock()
	cut := l.cuts
	l.mu.Unlock()
	ctx, cancel := context.WithCancel(request.Context())
	go func() {
		defer cancel()
		select {
		case <-cut:
		case <-ctx.Done():
		}
	}()
	response, err := l.next.RoundTrip(request.WithContext(ctx))
	if err == nil {
		response.Body = heldBody{response.Body, l.link}
	}
	return response, err
}

type heldBody struct {
	io.ReadCloser
	*link
}

func (b heldBody) Read(into []byte) (int, error) {
	n, err := b.ReadCloser.Read(into)
	time.Sleep(b.left(&b.held))
	return n, err
}
