package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/spf13/cobra"
)

const versionVariable = "quotient.dev/quotient/cmd/internal/version.stamped"

var validTag = regexp.MustCompile(`^\w[\w.-]{0,127}$`)

func checkVersion(version string) error {
	if !validTag.MatchString(version) {
		return fmt.Errorf("--version %q cannot be an image's tag; give up to 128 letters, digits and _.- that start with neither . nor -, "+
			"such as v0.2.0 (with make: VERSION=v0.2.0)", version)
	}
	return nil
}

func newBuildCommand() *cobra.Command {
	var b builder
	var archs string
	command := &cobra.Command{
		Use:   "build --version VERSION --out DIR",
		Short: "Compile the programs and write an OCI archive for each",
		Long: "Compile the programs and write an OCI archive for each.\n\n" +
			"The agent needs Linux and a C compiler for each architecture, and is left out where there is none.\n" +
			"CC_FOR_linux_amd64 and CC_FOR_linux_arm64 name other compilers than the usual ones.",
		Args: cobra.NoArgs,
		RunE: func(c *cobra.Command, _ []string) error {
			if err := checkVersion(b.version); err != nil {
				return err
			}
			if b.out == "" {
				return errors.New("--out is missing; give the folder for the archives, such as dist")
			}
			targets, err := parseArchitectures(archs)
			if err != nil {
				return err
			}
			b.log = c.OutOrStdout()
			return b.run(c.Context(), targets)
		},
	}
	command.Flags().StringVar(&b.version, "version", "", "the images' tag, which is stamped into the programs too")
	command.Flags().StringVar(&b.out, "out", "", "folder for the archives")
	command.Flags().StringVar(&archs, "arch", "amd64,arm64", "architectures to build for")
	command.Flags().BoolVar(&b.trimpath, "trimpath", false,
		"leave this machine's paths out of the programs, as a release should; without it, what make build compiled is reused")
	return command
}

type builder struct {
	version, out string
	trimpath     bool
	log          io.Writer
	// root is the checkout.
	root string
}

func (b *builder) run(ctx context.Context, targets []architecture) error {
	module, err := output(exec.CommandContext(ctx, "go", "env", "GOMOD"))
	if err != nil {
		return err
	}
	b.root = filepath.Dir(module)
	licence, err := os.ReadFile(filepath.Join(b.root, "LICENSE"))
	if err != nil {
		return fmt.Errorf("%w; run this in a checkout of Quotient", err)
	}
	if err := os.MkdirAll(b.out, 0o755); err != nil {
		return fmt.Errorf("--out: %w; give a folder that you may write to", err)
	}
	// Toolchains are checked first, since compiling takes minutes.
	toolchains := map[string]*toolchain{}
	for _, arch := range targets {
		found, err := findToolchain(ctx, arch)
		if errors.Is(err, errNoCompiler) {
			fmt.Fprintf(b.log, "leaving out %s for %s: %v\n", agentProgram.name, arch.name, err)
			continue
		} else if err != nil {
			return err
		}
		toolchains[arch.name] = found
	}
	for _, p := range programs {
		var images []v1.Image
		for _, arch := range targets {
			if p.cgo && toolchains[arch.name] == nil {
				continue
			}
			image, err := b.image(ctx, p, arch, toolchains[arch.name], licence)
			if err != nil {
				return fmt.Errorf("building %s for %s: %w", p.name, arch.name, err)
			}
			images = append(images, image)
		}
		if err := b.write(p, images); err != nil {
			return err
		}
	}
	return nil
}

func (b *builder) image(ctx context.Context, p program, arch architecture, c *toolchain, licence []byte) (v1.Image, error) {
	fmt.Fprintf(b.log, "compiling %s for %s\n", p.name, arch.name)
	binary, err := b.compile(ctx, p, arch, c)
	if err != nil {
		return nil, err
	}
	layers := [][]file{{
		{path: p.entrypoint(), mode: 0o755, content: binary},
		{path: "/usr/share/licenses/quotient/LICENSE", mode: 0o644, content: licence},
	}}
	if p.cgo {
		base, err := c.runtime(ctx, binary)
		if err != nil {
			return nil, err
		}
		layers = slices.Insert(layers, 0, base)
	}
	return assemble(p, b.version, arch.name, layers)
}

// compile uses the compiler flags of `make build`, so the two share Go's build cache unless paths are trimmed.
func (b *builder) compile(ctx context.Context, p program, arch architecture, c *toolchain) ([]byte, error) {
	dir, err := os.MkdirTemp("", "quotient-image-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	binary := filepath.Join(dir, p.name)
	cmd := exec.CommandContext(ctx, "go", "build", "-ldflags", "-s -w -X "+versionVariable+"="+b.version, "-o", binary)
	cmd.Dir = b.root
	cmd.Env = append(os.Environ(), "GOOS=linux", "GOARCH="+arch.name, "CGO_ENABLED=0")
	if p.cgo {
		cmd.Args = append(cmd.Args, "-tags", "grpcnotrace")
		cmd.Env = append(cmd.Env, "CGO_ENABLED=1", "CC="+strings.Join(c.command, " "))
	}
	if b.trimpath {
		cmd.Args = append(cmd.Args, "-trimpath")
	}
	cmd.Args = append(cmd.Args, "./cmd/"+p.name)
	if _, err := output(cmd); err != nil {
		return nil, err
	}
	return os.ReadFile(binary)
}

func (b *builder) write(p program, images []v1.Image) error {
	path := p.archive(b.out)
	if len(images) == 0 {
		// An earlier build's archive would be mistaken for this one's.
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	if err := writeArchive(path, p, b.version, images); err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	fmt.Fprintf(b.log, "wrote %s, which holds %s\n", path, p.localName(b.version))
	return nil
}

// output runs a command and returns what it printed, or an error with its standard error.
func output(cmd *exec.Cmd) (string, error) {
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", strings.Join(cmd.Args, " "), err, bytes.TrimSpace(complaints.Bytes()))
	}
	return strings.TrimSpace(string(out)), nil
}
