package docs

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
)

var (
	codeBlock      = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	codeSpan       = regexp.MustCompile("`[^`\n]*`")
	heading        = regexp.MustCompile(`(?m)^#+ (.+)$`)
	notInAnchor    = regexp.MustCompile(`[^\p{L}\p{N} _-]`)
	link           = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	mentionedPage  = regexp.MustCompile(`(?m)(?:^|[^\w/]|\.\./)(docs/[\w/-]+\.md(?:#[\w-]+)?)`)
	mentioningFile = regexp.MustCompile(`(\.(go|yaml|json|sh|txt|tpl|js|html)|Makefile)$`)
)

// anchors returns the anchors that GitHub makes of a page's headings.
func anchors(page string) []string {
	var all []string
	for _, match := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		words := notInAnchor.ReplaceAllString(strings.ToLower(match[1]), "")
		all = append(all, strings.ReplaceAll(words, " ", "-"))
	}
	return all
}

// references returns what a file refers to, as paths from the repository's root with an optional anchor.
// Those are the relative links of a Markdown page, and the pages of the docs that any other file mentions.
func references(name, text string) []string {
	var all []string
	if path.Ext(name) != ".md" {
		for _, match := range mentionedPage.FindAllStringSubmatch(text, -1) {
			all = append(all, match[1])
		}
		return all
	}
	prose := codeSpan.ReplaceAllString(codeBlock.ReplaceAllString(text, ""), "")
	for _, match := range link.FindAllStringSubmatch(prose, -1) {
		switch to := match[1]; {
		case strings.HasPrefix(to, "#"):
			all = append(all, name+to)
		case !strings.Contains(to, "://"):
			all = append(all, path.Join(path.Dir(name), to))
		}
	}
	return all
}

func resolves(repository fs.FS, reference string) bool {
	name, anchor, hasAnchor := strings.Cut(reference, "#")
	if !hasAnchor {
		_, err := fs.Stat(repository, name)
		return err == nil
	}
	page, err := fs.ReadFile(repository, name)
	return err == nil && slices.Contains(anchors(string(page)), anchor)
}

// referencesByFile reads every source file. It skips hidden folders, build output, and this test with its broken examples.
func referencesByFile(t *testing.T, repository fs.FS) map[string][]string {
	t.Helper()
	found := map[string][]string{}
	err := fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() {
			hidden := name != "." && strings.HasPrefix(entry.Name(), ".")
			if hidden || slices.Contains([]string{"bin", "dist", "test/docs"}, name) {
				return fs.SkipDir
			}
			return nil
		}
		if path.Ext(name) != ".md" && !mentioningFile.MatchString(name) {
			return nil
		}
		text, err := fs.ReadFile(repository, name)
		found[name] = references(name, string(text))
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func brokenReferences(t *testing.T, repository fs.FS) []string {
	t.Helper()
	var broken []string
	for name, all := range referencesByFile(t, repository) {
		for _, reference := range all {
			if !resolves(repository, reference) {
				broken = append(broken, fmt.Sprintf("%s: %s", name, reference))
			}
		}
	}
	slices.Sort(broken)
	return broken
}

func TestEveryLinkAndMentionedPageExists(t *testing.T) {
	for _, reference := range brokenReferences(t, os.DirFS("../..")) {
		t.Errorf("%s does not exist", reference)
	}
}

func TestTheIndexListsEveryPage(t *testing.T) {
	const index = "docs/README.md"
	found := referencesByFile(t, os.DirFS("../.."))
	if len(found[index]) == 0 {
		t.Fatalf("%s has no links", index)
	}
	for name := range found {
		if strings.HasPrefix(name, "docs/") && name != index && !slices.Contains(found[index], name) {
			t.Errorf("%s has no link to %s", index, name)
		}
	}
}

func TestBrokenReferencesAreFound(t *testing.T) {
	repository := fstest.MapFS{}
	for name, text := range map[string]string{
		"docs/tasks/a.md": "# A\n## 1. The `--x` flag, again\n```sh\n# A comment\n[not a link](none.md)\n```\n" +
			"[ok](#1-the---x-flag-again) [`ok`](../b.md#b) [ok](https://example.com/none.md) [bad](#a-comment) [bad](b.md)\n",
		"docs/b.md":   "# B\n[ok](tasks) [bad](tasks/a.md#b)\n",
		"alerts.yaml": "runbook: docs/b.md#b\nrunbook: docs/b.md#c\nurl: https://example.com/docs/none.md\n",
		"main.go":     `read("../../docs/a.md") // See docs/tasks/a.md.`,
	} {
		repository[name] = &fstest.MapFile{Data: []byte(text)}
	}
	want := []string{
		"alerts.yaml: docs/b.md#c",
		"docs/b.md: docs/tasks/a.md#b",
		"docs/tasks/a.md: docs/tasks/a.md#a-comment",
		"docs/tasks/a.md: docs/tasks/b.md",
		"main.go: docs/a.md",
	}
	if diff := cmp.Diff(want, brokenReferences(t, repository)); diff != "" {
		t.Errorf("the broken references (-want +got):\n%s", diff)
	}
}
