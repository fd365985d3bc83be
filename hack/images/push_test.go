package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

var quiet = log.New(io.Discard, "", 0)

// writeFake writes an archive for both architectures, with a word in place of the program.
func writeFake(t *testing.T, dir string, p program, version string) {
	t.Helper()
	var images []v1.Image
	for _, arch := range architectures {
		image, err := assemble(p, version, arch.name, [][]file{{{path: p.entrypoint(), mode: 0o755, content: []byte(arch.name)}}})
		check(t, err)
		images = append(images, image)
	}
	check(t, writeArchive(p.archive(dir), p, version, images))
}

// enterRelease moves to a folder whose dist has the archives of v1, and hides the user's credentials.
func enterRelease(t *testing.T) {
	t.Helper()
	home := t.TempDir()
	t.Chdir(home)
	for _, variable := range []string{"HOME", "DOCKER_CONFIG", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"} {
		t.Setenv(variable, home)
	}
	t.Setenv("REGISTRY_AUTH_FILE", "")
	check(t, os.Mkdir("dist", 0o755))
	for _, p := range programs {
		writeFake(t, "dist", p, "v1")
	}
}

func newRegistry() http.Handler { return registry.New(registry.Logger(quiet)) }

// serve returns the address on loopback that the handler answers at.
func serve(t *testing.T, handler http.Handler) string {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestPushDeliversTheArchivesUnchanged(t *testing.T) {
	enterRelease(t)
	to := serve(t, newRegistry()) + "/team/gpu"
	said := mustRun(t, "push", "--registry", to)
	for _, p := range programs {
		tag, err := name.NewTag(to + "/" + p.name + ":v1")
		check(t, err)
		pulled, err := remote.Index(tag)
		check(t, err)
		check(t, validate.Index(pulled))
		got, err := pulled.Digest()
		check(t, err)
		want, err := indexOf(t, p.archive("dist")).Digest()
		check(t, err)
		if got != want {
			t.Errorf("%s is %s, want %s", tag, got, want)
		}
		wantText(t, said, fmt.Sprintf("pushed %s@%s for linux/amd64 and linux/arm64\n", tag, want))
	}
	if again := mustRun(t, "push", "--registry", to); again != said {
		t.Errorf("a second push said:\n%s", again)
	}
}

func TestPushEndsWithTheInstallCommand(t *testing.T) {
	const checkout = "./charts/quotient -n quotient-system --create-namespace --set image.registry=%s --set-string image.tag=v1"
	for name, c := range map[string]struct{ from, chart, want string }{
		"the packed chart":           {"dist", "quotient-v1.tgz", "dist/quotient-v1.tgz -n quotient-system --create-namespace --set image.registry=%s"},
		"a folder with a space":      {"my dist", "quotient-v1.tgz", "'my dist/quotient-v1.tgz' -n quotient-system --create-namespace --set image.registry=%s"},
		"no packed chart":            {"dist", "other", checkout},
		"a chart of another version": {"dist", "quotient-v0.tgz", checkout},
	} {
		t.Run(name, func(t *testing.T) {
			enterRelease(t)
			if c.from != "dist" {
				check(t, os.Rename("dist", c.from))
			}
			check(t, os.WriteFile(filepath.Join(c.from, c.chart), nil, 0o644))
			host := serve(t, newRegistry())
			said := mustRun(t, "push", "--from", c.from, "--registry", "http://"+host+"/")
			static, err := indexOf(t, staticProgram.archive(c.from)).Digest()
			check(t, err)
			agent, err := indexOf(t, agentProgram.archive(c.from)).Digest()
			check(t, err)
			pins := fmt.Sprintf(" \\\n    --set image.digest=%s \\\n    --set image.agentDigest=%s\n", static, agent)
			if want := "  helm install quotient " + fmt.Sprintf(c.want, host) + pins; !strings.HasSuffix(said, want) {
				t.Errorf("it said:\n%swant it to end with:\n%s", said, want)
			}
		})
	}
}

func TestPushGoesOnWithoutTheAgent(t *testing.T) {
	enterRelease(t)
	check(t, os.Remove(agentProgram.archive("dist")))
	host := serve(t, newRegistry())
	said := mustRun(t, "push", "--registry", host)
	wantText(t, said, "pushed "+host+"/quotient:v1@")
	wantText(t, said, "leaving out quotient-agent")
}

func TestPushSendsNothingOfABadRelease(t *testing.T) {
	agent := agentProgram.archive("dist")
	rewrite := func(change func([]byte) []byte) func(*testing.T) {
		return func(t *testing.T) { check(t, os.WriteFile(agent, change(readFile(t, agent)), 0o644)) }
	}
	for name, c := range map[string]struct {
		spoil func(*testing.T)
		want  string
	}{
		"no archives":  {func(t *testing.T) { check(t, os.RemoveAll("dist")) }, "quotient-image.tar: no such file or directory; run make images"},
		"two versions": {func(t *testing.T) { writeFake(t, "dist", agentProgram, "v2") }, "two versions, v1 and v2"},
		"empty":        {rewrite(func([]byte) []byte { return nil }), agent + ": it has no index.json"},
		"cut short":    {rewrite(func(b []byte) []byte { return b[:1600] }), agent + ": unexpected EOF; build it again"},
		"altered":      {rewrite(func(b []byte) []byte { return bytes.ReplaceAll(b, []byte(`"0:0"`), []byte(`"1:1"`)) }), "does not match its digest"},
	} {
		t.Run(name, func(t *testing.T) {
			enterRelease(t)
			c.spoil(t)
			var asked atomic.Bool
			_, err := run(t, "push", "--registry", serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { asked.Store(true) })))
			wantError(t, err, c.want)
			if asked.Load() {
				t.Error("the registry was contacted")
			}
		})
	}
}

func TestPushSignsInAsDockerDoes(t *testing.T) {
	for name, c := range map[string]struct{ config, want string }{
		"the right password": {config: `{"auths": {%q: {"username": "writer", "password": "s3cret"}}}`},
		"a wrong password":   {`{"auths": {%q: {"username": "writer", "password": "s3cret-not"}}}`, "Sign in with `docker login 127.0.0.1:"},
		"no right to push":   {`{"auths": {%q: {"username": "reader", "password": "s3cret"}}}`, "as an account that may push"},
		"no account":         {`{"auths": {"other-than-%s": {}}}`, "set DOCKER_CONFIG"},
		"a missing helper":   {`{"credHelpers": {%q: "absent"}}`, "install the helper"},
	} {
		t.Run(name, func(t *testing.T) {
			enterRelease(t)
			images := newRegistry()
			host := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				switch user, password, _ := r.BasicAuth(); {
				case password != "s3cret":
					w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
					w.WriteHeader(http.StatusUnauthorized)
				case user != "writer":
					w.WriteHeader(http.StatusForbidden)
				default:
					images.ServeHTTP(w, r)
				}
			}))
			check(t, os.WriteFile("config.json", fmt.Appendf(nil, c.config, host), 0o600))
			said, err := run(t, "push", "--registry", host)
			if c.want == "" {
				check(t, err)
				return
			}
			wantError(t, err, c.want)
			if all := fmt.Sprint(said, err); strings.Contains(all, "s3cret") || strings.Contains(all, "helm install") {
				t.Errorf("a failed push said: %s", all)
			}
		})
	}
}

func TestPushExplainsABadServer(t *testing.T) {
	for name, c := range map[string]struct {
		start func(*httptest.Server)
		want  string
	}{
		"no registry":          {(*httptest.Server).Start, "is a registry that takes OCI images"},
		"an unknown authority": {(*httptest.Server).StartTLS, "SSL_CERT_FILE"},
		"nothing listens":      {func(s *httptest.Server) { s.Listener.Close() }, "Check the name and port"},
	} {
		t.Run(name, func(t *testing.T) {
			enterRelease(t)
			server := httptest.NewUnstartedServer(http.NotFoundHandler())
			server.Config.ErrorLog = quiet
			c.start(server)
			defer server.Close()
			_, err := run(t, "push", "--registry", server.Listener.Addr().String())
			wantError(t, err, c.want)
		})
	}
}

func TestParseDestination(t *testing.T) {
	for typed, want := range map[string]destination{
		"registry.example.com":                 {host: "registry.example.com"},
		"https://Registry.example.com/Team/a/": {host: "registry.example.com", folder: "team/a"},
		"oci://registry.example.com/team":      {host: "registry.example.com", folder: "team"},
		"http://registry:5000":                 {host: "registry:5000", insecure: true},
		"localhost/team":                       {host: "localhost", folder: "team"},
		"[::1]:5000/team":                      {host: "[::1]:5000", folder: "team"},
	} {
		if got, err := parseDestination(typed); got != want || err != nil {
			t.Errorf("%q gave %#v and %v, want %#v", typed, got, err, want)
		}
	}
	for typed, want := range map[string]string{
		"":                                 "REGISTRY=HOST[/PATH]",
		"team":                             "docker.io/team for Docker Hub",
		"registry.example.com/quotient:v1": "leave out the image's name and tag",
		"registry.example.com/my team":     "is not HOST[/PATH]",
		"registry.example.com:port":        "is not HOST[/PATH]",
		"me:s3cret@registry.example.com":   "sign in with docker login",
	} {
		_, err := parseDestination(typed)
		wantError(t, err, want)
		if strings.Contains(fmt.Sprint(err), "s3cret") {
			t.Errorf("the password is repeated: %v", err)
		}
	}
}

// nowhere stands for the network, and sends nothing.
type nowhere struct{}

func (nowhere) RoundTrip(*http.Request) (*http.Response, error) { return nil, errors.ErrUnsupported }

func TestPlainHTTPStaysOnLoopback(t *testing.T) {
	for url, want := range map[string]error{
		"https://registry.example/v2/": errors.ErrUnsupported,
		"http://localhost:5000/v2/":    errors.ErrUnsupported,
		"http://[::1]/v2/":             errors.ErrUnsupported,
		"http://registry.example/v2/":  errPlainHTTP,
		"http://192.0.2.1:5000/v2/":    errPlainHTTP,
	} {
		//nolint:bodyclose // There is never a response.
		if _, err := (httpsOnly{nowhere{}}).RoundTrip(httptest.NewRequest(http.MethodGet, url, nil)); !errors.Is(err, want) {
			t.Errorf("%s gave %v, want %v", url, err, want)
		}
	}
	for _, insecure := range []bool{false, true} {
		if _, guarded := (destination{insecure: insecure}).transport().(httpsOnly); guarded == insecure {
			t.Errorf("with insecure %t, guarded is %t", insecure, guarded)
		}
	}
}
