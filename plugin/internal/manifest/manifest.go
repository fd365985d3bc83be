// Package manifest reads what -f names, as kubectl does, and remembers where each object stood.
package manifest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// extensions mark the files of a folder that are read.
var extensions = []string{"json", "yaml", "yml"}

// Document is one object. It has an apiVersion and a kind, and is not a List.
type Document struct {
	Object *unstructured.Unstructured
	Where  Where
}

// Where is an object's place in the input.
type Where struct {
	// File is the path, or "standard input".
	File string `json:"file"`
	// Document counts from 1 among the file's documents that are not empty, and Line is where that one starts.
	Document int `json:"document"`
	Line     int `json:"line"`
	// Item counts from 1 in a List, and is 0 outside one.
	Item int `json:"item,omitempty"`
}

// String gives, for example, "all.yaml, document 2 (line 14), item 3".
func (w Where) String() string {
	text := fmt.Sprintf("%s, document %d (line %d)", w.File, w.Document, w.Line)
	if w.Item > 0 {
		text += fmt.Sprintf(", item %d", w.Item)
	}
	return text
}

// Source is the value of -f and -R.
type Source struct {
	// Paths are files, folders and patterns; "-" is standard input.
	Paths     []string
	Recursive bool
}

// Bind adds -f and -R to a command.
func (s *Source) Bind(command *cobra.Command) {
	command.Flags().StringSliceVarP(&s.Paths, "filename", "f", nil,
		fmt.Sprintf("YAML or JSON file, folder, or - for standard input; may be repeated, up to %d MiB in all", maxBytes>>20))
	command.Flags().BoolVarP(&s.Recursive, "recursive", "R", false, "read the folders within a folder too")
	// It fails only for a flag that is missing.
	_ = command.MarkFlagFilename("filename", extensions...)
}

// Read returns the objects in the order written, with Lists taken apart. It stops at the first bad document, and
// input without any object is an error.
func (s *Source) Read(stdin io.Reader) ([]Document, error) {
	if len(s.Paths) == 0 {
		return nil, errors.New("there is nothing to read; pass -f FILE, or -f - for standard input")
	}
	var documents []Document
	var used usage
	left := int64(maxBytes)
	for _, path := range s.Paths {
		files, err := s.files(path)
		if err != nil {
			return nil, err
		}
		for _, file := range files {
			data, err := load(file, stdin, left+1)
			if err != nil {
				return nil, err
			}
			if left -= int64(len(data)); left < 0 {
				return nil, fmt.Errorf("%s takes the input over the limit of %d MiB; pass it in parts", label(file), maxBytes>>20)
			}
			found, err := parse(label(file), data, &used)
			if err != nil {
				return nil, err
			}
			documents = append(documents, found...)
		}
	}
	if len(documents) == 0 {
		return nil, fmt.Errorf("there is no object in %s; pass a manifest with an apiVersion and a kind", label(strings.Join(s.Paths, ", ")))
	}
	return documents, nil
}

func label(file string) string {
	if file == "-" {
		return "standard input"
	}
	return file
}

// files lists what one value of -f stands for.
func (s *Source) files(path string) ([]string, error) {
	if path == "-" {
		return []string{path}, nil
	}
	if strings.HasPrefix(path, "http://") || strings.HasPrefix(path, "https://") {
		return nil, fmt.Errorf("%s is a URL, which is not fetched; download it, or pipe it to -f -", path)
	}
	roots := []string{path}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		// A malformed pattern matches nothing.
		if roots, _ = filepath.Glob(path); len(roots) == 0 {
			return nil, fmt.Errorf("the file %q does not exist; check the path after -f", path)
		}
	}
	var files []string
	for _, root := range roots {
		if info, err := os.Stat(root); err != nil || !info.IsDir() {
			files = append(files, root)
			continue
		}
		err := fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case entry.IsDir() && name != "." && !s.Recursive:
				return fs.SkipDir
			case !entry.IsDir() && slices.Contains(extensions, strings.TrimPrefix(filepath.Ext(name), ".")):
				files = append(files, filepath.Join(root, name))
			}
			return nil
		})
		if err != nil {
			return nil, fmt.Errorf("reading the folder %s: %w", root, err)
		}
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("the folder %s has no .json, .yaml or .yml file; name a file, or pass -R for the folders within it", path)
	}
	return files, nil
}

// load reads at most limit bytes of a file.
func load(file string, stdin io.Reader, limit int64) ([]byte, error) {
	in := stdin
	if file != "-" {
		opened, err := os.Open(file)
		if err != nil {
			return nil, err
		}
		defer opened.Close()
		in = opened
	}
	data, err := io.ReadAll(io.LimitReader(in, limit))
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", label(file), err)
	}
	return data, nil
}
