package main

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

var (
	validHost = regexp.MustCompile(`^([a-z0-9]([a-z0-9.-]*[a-z0-9])?|\[[0-9a-f:]+\])(:[0-9]{1,5})?$`)
	// The distribution specification's grammar of a repository.
	validFolder = regexp.MustCompile(`^([a-z0-9]+((\.|_|__|-+|/)[a-z0-9]+)*)?$`)

	errPlainHTTP = errors.New("plain HTTP is not allowed")
)

// destination is the part of a registry that the images go to.
type destination struct {
	host, folder string
	insecure     bool
}

// String returns the chart's image.registry.
func (d destination) String() string { return path.Join(d.host, d.folder) }

func parseDestination(typed string) (destination, error) {
	const example = "such as registry.example.com/gpu"
	text := strings.ToLower(strings.TrimSpace(typed))
	d := destination{insecure: strings.HasPrefix(text, "http://")}
	for _, scheme := range []string{"https://", "http://", "oci://", "docker://"} {
		text = strings.TrimPrefix(text, scheme)
	}
	d.host, d.folder, _ = strings.Cut(strings.TrimRight(text, "/"), "/")
	switch {
	case text == "":
		return d, errors.New("no registry is given; pass --registry HOST[/PATH] (with make: REGISTRY=HOST[/PATH]), " + example)
	case strings.Contains(text, "@"): // Not repeated, since it may hold a password.
		return d, errors.New("the registry has an @ in it; give only HOST[/PATH], and sign in with docker login")
	case !validHost.MatchString(d.host) || !validFolder.MatchString(d.folder):
		return d, fmt.Errorf("the registry %q is not HOST[/PATH], %s; leave out the image's name and tag", typed, example)
	case d.host != "localhost" && !strings.ContainsAny(d.host, ".:"):
		// The nodes would take it for an account on Docker Hub.
		return d, fmt.Errorf("the registry %q starts with no host; give its domain or port, or docker.io/%s for Docker Hub", typed, d)
	}
	return d, nil
}

func (d destination) tag(p program, version string) (name.Tag, error) {
	var options []name.Option
	if d.insecure || isLoopback(d.host) {
		options = append(options, name.Insecure)
	}
	registry, err := name.NewRegistry(d.host, options...)
	return registry.Repo(d.folder, p.name).Tag(version), err
}

func (d destination) transport() http.RoundTripper {
	t := remote.DefaultTransport.(*http.Transport).Clone()
	t.DialContext = (&net.Dialer{Timeout: 10 * time.Second}).DialContext
	if d.insecure {
		return t
	}
	return httpsOnly{t}
}

// httpsOnly keeps credentials off the network in the clear: the library falls back to HTTP for any private address.
type httpsOnly struct{ next http.RoundTripper }

func (t httpsOnly) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" && !isLoopback(request.URL.Host) {
		return nil, errPlainHTTP
	}
	return t.next.RoundTrip(request)
}

func isLoopback(address string) bool {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		host = strings.Trim(address, "[]")
	}
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}
