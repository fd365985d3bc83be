package main

import (
	"archive/tar"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"
)

// epoch is the time of every file, so that the same input produces the same bytes.
var epoch = time.Unix(0, 0).UTC()

// file is an entry of a tar archive: a folder, a symbolic link, or else a plain file.
type file struct {
	path    string
	mode    int64
	content []byte
	link    string
	folder  bool
}

// writeTar writes the files and the folders above them, sorted by path and owned by root.
func writeTar(w io.Writer, files []file) error {
	entries := map[string]file{}
	for _, f := range files {
		name := strings.TrimPrefix(f.path, "/")
		entries[name] = f
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			if _, ok := entries[dir]; !ok {
				entries[dir] = file{folder: true, mode: 0o755}
			}
		}
	}
	out := tar.NewWriter(w)
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		f := entries[name]
		header := &tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: f.mode, Size: int64(len(f.content)), ModTime: epoch}
		switch {
		case f.folder:
			header.Typeflag, header.Name = tar.TypeDir, name+"/"
		case f.link != "":
			header.Typeflag, header.Linkname, header.Mode = tar.TypeSymlink, f.link, 0o777
		}
		if err := out.WriteHeader(header); err != nil {
			return err
		}
		if _, err := out.Write(f.content); err != nil {
			return err
		}
	}
	return out.Close()
}
