package mps

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// The supervisor's routes. It may be older or newer than the agent, so none of them changes its meaning.
const (
	RouteStatus      = "GET /v1/status"
	RouteAcknowledge = "POST /v1/acknowledge"
	RouteUse         = "POST /v1/use"
)

const (
	askTimeout = 2 * time.Second
	maxAnswer  = 16 << 20
)

// Remote is the agent's client of the supervisor. Only the supervisor sends commands to MPS. Its methods can be
// called concurrently. Each connects anew, so either side can restart.
type Remote struct {
	Dir Dir
}

// Status returns what the supervisor last saw, and does not wait for MPS. If it does not answer in 2 s, the state is Unavailable.
func (r Remote) Status(ctx context.Context) Status {
	var answer statusAnswer
	data, err := r.call(ctx, RouteStatus, nil)
	if err == nil {
		err = json.Unmarshal(data, &answer)
	}
	if err != nil {
		return Status{State: Unavailable, Message: fmt.Sprintf("%v; check that this node's MPS pod, which runs quotient-agent mps, is up", err)}
	}
	if len(answer.GPUs) > 0 {
		answer.Servers = []Server{{
			Cards: SetOf(answer.GPUs...), State: answer.State, Message: answer.Message, GPUs: answer.GPUs, PID: answer.Server, Clients: answer.Clients, NodeWide: true,
		}}
	}
	return answer.Status
}

// statusAnswer also has the fields in which a supervisor with one server for the whole node describes that server. An
// upgrade leaves such a supervisor running, because its shares would lose their work.
type statusAnswer struct {
	Status
	GPUs    []string `json:"gpus"`
	Server  int      `json:"server"`
	Clients []Client `json:"clients"`
}

// Use tells the supervisor all the sets of cards that shares use or are about to use. It starts a server for each that has
// none, and does not wait for that. A server of several cards is stopped once the calls have left it out for a while.
func (r Remote) Use(ctx context.Context, sets []CardSet) error {
	query := url.Values{}
	for _, cards := range sets {
		query.Add("cards", string(cards))
	}
	_, err := r.call(ctx, RouteUse, query)
	return err
}

// Acknowledge lets the supervisor forget the incidents up to this ID. Doing it twice equals doing it once.
func (r Remote) Acknowledge(ctx context.Context, id uint64) error {
	_, err := r.call(ctx, RouteAcknowledge, url.Values{"id": {strconv.FormatUint(id, 10)}})
	return err
}

func (r Remote) call(ctx context.Context, route string, query url.Values) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(ctx, method, "http://supervisor"+path+"?"+query.Encode(), nil)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", r.Dir.Socket())
	}}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("the MPS supervisor does not answer: %w", err)
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer))
	if err == nil && response.StatusCode != http.StatusOK {
		err = errors.New(strings.TrimSpace(string(answer)))
	}
	return answer, err
}
