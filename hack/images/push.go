package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/spf13/cobra"
)

func newPushCommand() *cobra.Command {
	var from, registry string
	command := &cobra.Command{
		Use:   "push --from DIR --registry HOST[/PATH]",
		Short: "Push the archives that build wrote, with Docker's credentials",
		Args:  cobra.NoArgs,
		RunE: func(c *cobra.Command, _ []string) error {
			d, err := parseDestination(registry)
			if err != nil {
				return err
			}
			return push(c.Context(), from, d, c.OutOrStdout())
		},
	}
	command.Flags().StringVar(&from, "from", "dist", "folder of the archives")
	command.Flags().StringVar(&registry, "registry", "", "where the images go, such as registry.example.com/gpu; http:// before it allows plain HTTP")
	return command
}

func push(ctx context.Context, from string, d destination, log io.Writer) error {
	scratch, err := os.MkdirTemp("", "quotient-push-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	indexes, version, err := openRelease(from, scratch)
	if err != nil {
		return err
	}
	var digests []string
	for _, p := range programs {
		index := indexes[p]
		if index == nil {
			fmt.Fprintf(log, "leaving out %s, since there is no %s: quotas work without it, but sharing needs it; build it on Linux with gcc\n", p.name, p.archive(from))
			continue
		}
		tag, err := d.tag(p, version)
		if err != nil {
			return err
		}
		credentials, err := authn.Resolve(ctx, authn.DefaultKeychain, tag.Context())
		if err != nil {
			return fmt.Errorf("reading the credentials for %s: %w; correct Docker's config.json, or install the helper that it names", d.host, err)
		}
		if err := remote.WriteIndex(tag, index, remote.WithContext(ctx), remote.WithAuth(credentials), remote.WithTransport(d.transport())); err != nil {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			return fmt.Errorf("pushing %s/%s:%s: %w\n%s", d, p.name, version, err, remedy(err, d))
		}
		digest, err := index.Digest()
		if err != nil {
			return err
		}
		list, err := index.IndexManifest()
		if err != nil {
			return err
		}
		var platforms []string
		for _, image := range list.Manifests {
			platforms = append(platforms, fmt.Sprint(image.Platform))
		}
		fmt.Fprintf(log, "pushed %s/%s:%s@%s for %s\n", d, p.name, version, digest, strings.Join(platforms, " and "))
		digests = append(digests, fmt.Sprintf("--set %s=%s", p.digestValue, digest))
	}
	fmt.Fprintf(log, "\nInstall it with:\n  %s \\\n    %s\n", installCommand(from, d, version), strings.Join(digests, " \\\n    "))
	return nil
}

// openRelease opens every archive before any is pushed. The agent's may be missing, as build may have left it out.
func openRelease(from, scratch string) (indexes map[program]v1.ImageIndex, version string, err error) {
	indexes = map[program]v1.ImageIndex{}
	for _, p := range programs {
		if _, err := os.Stat(p.archive(from)); errors.Is(err, fs.ErrNotExist) && p.cgo {
			continue
		} else if err != nil {
			return nil, "", fmt.Errorf("%w; run make images first, or give the archives' folder as --from", err)
		}
		dir, err := os.MkdirTemp(scratch, "")
		if err != nil {
			return nil, "", err
		}
		index, tag, err := openArchive(p.archive(from), dir)
		if err != nil {
			return nil, "", fmt.Errorf("reading %s: %w; build it again with make images", p.archive(from), err)
		}
		if version != "" && tag != version {
			return nil, "", fmt.Errorf("the archives in %s are of two versions, %s and %s; build them again with make images", from, version, tag)
		}
		indexes[p], version = index, tag
	}
	return indexes, version, nil
}

func remedy(err error, d destination) string {
	var refusal *transport.Error
	var certificate *tls.CertificateVerificationError
	switch {
	case errors.As(err, &certificate):
		return "Its certificate is not trusted: use the name in the certificate, and add its CA to the system's (on Linux, SSL_CERT_FILE can name it)."
	case errors.As(err, &refusal) && refusal.StatusCode == http.StatusUnauthorized:
		return fmt.Sprintf("Sign in with `docker login %s`, or set DOCKER_CONFIG to a folder whose config.json has an account that may push to %s.", d.host, d)
	case errors.As(err, &refusal) && refusal.StatusCode == http.StatusForbidden:
		return fmt.Sprintf("Sign in with `docker login %s` as an account that may push to %s.", d.host, d)
	case errors.As(err, &refusal):
		return fmt.Sprintf("Check that %s is a registry that takes OCI images, and has the repositories if it does not create them itself.", d)
	case errors.Is(err, http.ErrSchemeMismatch) || errors.As(err, &tls.RecordHeaderError{}):
		return "It does not speak HTTPS. To allow plain HTTP, write http:// before it."
	}
	return fmt.Sprintf("Check the name and port of %s, and that this machine can reach it. A registry on plain HTTP needs http:// before it.", d.host)
}

// installCommand names the chart of this version that was packed beside the archives, or else the checkout's.
func installCommand(from string, d destination, version string) string {
	const format = "helm install quotient %s -n quotient-system --create-namespace --set image.registry=%s"
	chart := filepath.Join(from, "quotient-"+version+".tgz")
	if _, err := os.Stat(chart); err != nil {
		return fmt.Sprintf(format+" --set-string image.tag=%s", "./charts/quotient", quote(d.String()), version)
	}
	return fmt.Sprintf(format, quote(chart), quote(d.String()))
}

// quote makes one word for a shell.
func quote(word string) string {
	if !strings.ContainsAny(word, " \t\n\"'`$&|;<>()[]{}*?#~!\\") {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
