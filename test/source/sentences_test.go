// Package source checks rules about the shipped source that no linter knows.
package source

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

var shipped = []string{"cmd", "internal", "nodeagent", "plugin", "quota", "scheduler", "simulate", "webhook"}

// matchers names the functions that look for a string argument in a text, and says whether that is a regular expression.
var matchers = map[string]bool{
	"MustCompile": true, "when": true,
	"Contains": false, "HasPrefix": false, "HasSuffix": false, "Cut": false, "CutPrefix": false, "CutSuffix": false, "Index": false,
}

// twoWords tells a part of a sentence from a name, a path or a code.
var twoWords = regexp.MustCompile(`[a-z]{2}\)? \(?[A-Za-z]{2}`)

type literal struct {
	text  string
	where token.Position
}

// readLiterals returns the string literals of the shipped source: the patterns that it looks for, and all the others.
func readLiterals(t *testing.T) (patterns, texts []literal) {
	t.Helper()
	files := token.NewFileSet()
	visit := func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(files, path, nil, 0)
		if err != nil {
			return err
		}
		isRegexp := map[ast.Expr]bool{}
		for node := range ast.Preorder(file) {
			if call, ok := node.(*ast.CallExpr); ok {
				if kind, matches := matchers[nameOf(call.Fun)]; matches {
					for _, argument := range call.Args {
						isRegexp[argument] = kind
					}
				}
			}
			if l, ok := node.(*ast.BasicLit); ok && l.Kind == token.STRING {
				text, _ := strconv.Unquote(l.Value)
				switch kind, isPattern := isRegexp[l]; {
				case !isPattern:
					texts = append(texts, literal{text, files.Position(l.Pos())})
				case kind:
					patterns = append(patterns, literal{text, files.Position(l.Pos())})
				default:
					patterns = append(patterns, literal{regexp.QuoteMeta(text), files.Position(l.Pos())})
				}
			}
		}
		return nil
	}
	for _, dir := range shipped {
		if err := filepath.WalkDir(filepath.Join("../..", dir), visit); err != nil {
			t.Fatal(err)
		}
	}
	return patterns, texts
}

func nameOf(function ast.Expr) string {
	switch f := function.(type) {
	case *ast.Ident:
		return f.Name
	case *ast.SelectorExpr:
		return f.Sel.Name
	}
	return ""
}

// Components tell each other of causes by the codes in internal/reason, so that any sentence can be reworded.
func TestNoShippedCodeLooksForASentenceThatQuotientWrites(t *testing.T) {
	patterns, texts := readLiterals(t)
	patterns = slices.DeleteFunc(patterns, func(p literal) bool {
		readsNVIDIAsLogs := strings.Contains(p.where.Filename, "/mps/supervisor/")
		return readsNVIDIAsLogs || !twoWords.MatchString(p.text)
	})
	if len(patterns) == 0 {
		t.Fatal("not even the patterns for Kubernetes' own sentences were found")
	}
	for _, pattern := range patterns {
		compiled := regexp.MustCompile(pattern.text)
		for _, text := range texts {
			if found := compiled.FindString(text.text); twoWords.MatchString(found) {
				t.Errorf("%s looks for %q, which %s writes", pattern.where, found, text.where)
			}
		}
	}
}
