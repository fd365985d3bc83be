package checkpoint

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func save(t tester, file *File, c Checkpoint) {
	t.Helper()
	check(t, file.Save(&c))
	check(t, file.Settle())
}

func TestANewNodeStartsEmptyAndGetsAPrivateCheckpoint(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "lib", "quotient")
	file, c := Open(dir, node, policy)
	check(t, file.Problem)
	same(t, "the first checkpoint", c, holding())
	save(t, file, frozen)
	same(t, "the saved one", stored(t, dir), frozen)
	info, err := os.Stat(filepath.Join(dir, fileName))
	check(t, err)
	same(t, "its mode", info.Mode(), 0o600)
}

func TestABadCheckpointIsSetAsideAndNeverLost(t *testing.T) {
	good := frozenText(t)
	text := func(text string) func(string) error {
		return func(path string) error { return os.WriteFile(path, []byte(text), 0o600) }
	}
	for name, tc := range map[string]struct {
		create func(path string) error
		want   string
	}{
		"empty":          {text(""), "it is empty"},
		"zeroed":         {text(strings.Repeat("\x00", len(good))), "it is damaged"},
		"cut in half":    {text(good[:len(good)/2]), "it is damaged"},
		"stray bytes":    {text(good + "\x00junk"), "it is damaged"},
		"written twice":  {text(good + good), "it is damaged"},
		"bad checksum":   {text(strings.Replace(good, "4Gi", "5Gi", 1)), "its checksum is wrong"},
		"no version":     {text(`{"policyName":"None","machineState":{},"checksum":1}`), "it names no format version"},
		"a list":         {text(`["version",2]`), "it names no format version"},
		"another node":   {text(encoded(t, Checkpoint{Node: "gpu-2", Policy: policy})), `on the node "gpu-2", and this is "gpu-1"`},
		"another policy": {text(encoded(t, Checkpoint{Node: node, Policy: "none"})), `policy "none", and the policy is now "pin"`},
		"too large":      {text(good + strings.Repeat(" ", maxSize)), "larger than 8 MiB"},
		"a directory":    {func(path string) error { return os.MkdirAll(filepath.Join(path, "inside"), 0o700) }, "is a directory"},
		"a named pipe":   {func(path string) error { return syscall.Mkfifo(path, 0o600) }, "it is empty"},
		// No mode keeps root from reading, but a link to itself does.
		"unreadable": {func(path string) error { return os.Symlink(fileName, path) }, "symbolic links"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			path := filepath.Join(dir, fileName)
			check(t, tc.create(path))
			before, err := os.Lstat(path)
			check(t, err)

			file, c := Open(dir, node, policy)
			says(t, file.Problem, path, tc.want)
			same(t, "the checkpoint to start from", c, holding())
			same(t, "the files after Open", names(t, dir), []string{fileName})

			save(t, file, holding(share("a", 4)))
			save(t, file, frozen)
			kept := strings.TrimPrefix(file.Remedy, "it is kept as ")
			same(t, "the files", names(t, dir), []string{fileName, kept})
			untouched(t, filepath.Join(dir, kept), before)
			same(t, "the new checkpoint", stored(t, dir), frozen)
		})
	}
}

func untouched(t tester, path string, before os.FileInfo) {
	t.Helper()
	after, err := os.Lstat(path)
	check(t, err)
	if !os.SameFile(before, after) || before.Size() != after.Size() || !before.ModTime().Equal(after.ModTime()) {
		t.Fatalf("%s is not the file that it was", path)
	}
}

func TestASecondBadCheckpointDoesNotReplaceTheFirst(t *testing.T) {
	dir := t.TempDir()
	for _, text := range []string{"first", "second"} {
		write(t, dir, fileName, text)
		file, c := Open(dir, node, policy)
		save(t, file, c)
	}
	same(t, "the number of files", len(names(t, dir)), 3)
}

func TestANewerCheckpointIsNeverOverwrittenOrMoved(t *testing.T) {
	for name, text := range map[string]string{
		"of the same shape":  strings.Replace(frozenText(t), `"version":1`, `"version":2`, 1),
		"of another shape":   `{"data":[{"version":1}],"checksum":7,"version":31}`,
		"large":              `{"version":2,"data":"` + strings.Repeat("x", 5*maxSize) + `"}`,
		"with trailing data": "{\"version\":2}\n\x1f\x8b\x08\x00",
		"cut short":          `{"version":2,"checksum":"sha`,
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			write(t, dir, fileName, text)
			before, err := os.Lstat(filepath.Join(dir, fileName))
			check(t, err)
			for _, want := range []Checkpoint{holding(), frozen} {
				file, c := Open(dir, node, policy)
				says(t, file.Problem, "a newer release wrote it")
				same(t, "the checkpoint to start from", c, want)
				save(t, file, frozen)
			}
			same(t, "the files", names(t, dir), []string{fileName, rollbackName})
			untouched(t, filepath.Join(dir, fileName), before)
		})
	}
}

func TestABadCheckpointBesideANewerOneIsSetAsideAndToldOf(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, fileName, `{"version":2}`)
	write(t, dir, rollbackName, "")
	file, c := Open(dir, node, policy)
	save(t, file, c)
	all := names(t, dir)
	if len(all) != 3 || !strings.Contains(file.Remedy, "it is empty; it is kept as "+all[2]) {
		t.Errorf("the files are %q, and the remedy is %q", all, file.Remedy)
	}
}

func TestSavingWorksOnceTheFolderCanBeMade(t *testing.T) {
	root := t.TempDir()
	write(t, root, "lib", "a file in the folder's place")
	dir := filepath.Join(root, "lib", "quotient")
	file, c := Open(dir, node, policy)
	check(t, file.Problem)
	says(t, file.Save(&c), "not a directory")
	check(t, os.Remove(filepath.Join(root, "lib")))
	save(t, file, frozen)
	same(t, "the checkpoint", stored(t, dir), frozen)
}
