package explain

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"quotient.dev/quotient/internal/reason"
)

// declaredCodes reads the constants of the type reason.Code from their source, so that no list can fall behind.
func declaredCodes(t *testing.T) []reason.Code {
	t.Helper()
	paths, err := filepath.Glob("../../../internal/reason/*.go")
	must(t, err)
	var codes []reason.Code
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		must(t, err)
		for node := range ast.Preorder(file) {
			if spec, ok := node.(*ast.ValueSpec); ok {
				if kind, ok := spec.Type.(*ast.Ident); ok && kind.Name == "Code" && len(spec.Values) == 1 {
					codes = append(codes, reason.Code(strings.Trim(spec.Values[0].(*ast.BasicLit).Value, `"`)))
				}
			}
		}
	}
	return codes
}

func TestEveryReasonCodeHasAWordingARemedyAndAPlaceInTheDocs(t *testing.T) {
	pages, err := filepath.Glob("../../../docs/*/*explain*.md")
	must(t, err)
	var docs strings.Builder
	for _, path := range pages {
		page, err := os.ReadFile(path)
		must(t, err)
		docs.Write(page)
	}
	codes := declaredCodes(t)
	for _, code := range codes {
		if c := because(code, ""); c.Message == "" || c.Remedy == "" {
			t.Errorf("%s has the wording %q and the remedy %q", code, c.Message, c.Remedy)
		}
		if read, _ := reason.Read(code.Tag("text")); read != code {
			t.Errorf("the tag of %s is read as %q", code, read)
		}
		if !strings.Contains(docs.String(), "`"+string(code)+"`") {
			t.Errorf("%s is not in %v", code, pages)
		}
	}
	if len(codes) != len(meanings) || len(codes) != len(remedies) {
		t.Errorf("there are %d codes, %d meanings and %d remedies", len(codes), len(meanings), len(remedies))
	}
}
