package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"
)

// maxTypeLength is longer than any valid kind or apiVersion. It matters because those of a List are copied to each of its items.
const maxTypeLength = 320

const byteOrderMark = "\uFEFF"

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// parser reads one file. where is the place of the current document.
type parser struct {
	where     Where
	documents []Document
	used      usage
}

// parse returns the objects of one file, and adds them to used.
func parse(file string, data []byte, used *usage) ([]Document, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil || bytes.IndexByte(data, 0) >= 0 {
		return nil, fmt.Errorf("%s is not text in UTF-8, or in UTF-16 with a byte-order mark; save it as UTF-8", file)
	}
	p := parser{where: Where{File: file}, used: *used}
	for line, part := range parts(lineEnds.Replace(string(data))) {
		if err := p.readPart(strings.TrimPrefix(part, byteOrderMark), line); err != nil {
			return nil, fmt.Errorf("%s: %w", p.where, err)
		}
	}
	*used = p.used
	return p.documents, nil
}

// parts yields each part of the text between separators (--- or ...), with the number of its first line.
// A part starts at its first line of content, and one without content is skipped.
func parts(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		// firstLine is 0 until the current part has content, which then begins at start.
		var number, offset, firstLine, start int
		for line := range strings.Lines(text) {
			number++
			rest, isSeparator := cutSeparator(line)
			if isSeparator && firstLine > 0 {
				if !yield(firstLine, text[start:offset]) {
					return
				}
				firstLine = 0
			}
			offset += len(line)
			if firstLine == 0 && hasContent(rest) {
				firstLine, start = number, offset-len(rest)
			}
		}
		if firstLine > 0 {
			yield(firstLine, text[start:])
		}
	}
}

// cutSeparator returns what follows a separator on its line, or else the whole line.
func cutSeparator(line string) (rest string, found bool) {
	// Files that were joined with cat keep their byte-order marks.
	rest = strings.TrimPrefix(line, byteOrderMark)
	if !strings.HasPrefix(rest, "---") && !strings.HasPrefix(rest, "...") {
		return line, false
	}
	rest = rest[len("---"):]
	switch {
	case rest == "":
		return rest, true
	case rest[0] == ' ', rest[0] == '\t', rest[0] == '\n':
		return rest[1:], true
	}
	return line, false
}

// hasContent reports whether some line is not blank, a comment or a directive.
func hasContent(text string) bool {
	for line := range strings.Lines(text) {
		if rest := strings.TrimLeft(line, " \t"+byteOrderMark); rest != "" && !strings.ContainsAny(rest[:1], "\n\f#%") {
			return true
		}
	}
	return false
}

// secondKind returns the index of the line with a YAML document's second top-level kind, or 0 if it has none.
func secondKind(text string) int {
	index, seen := 0, false
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, "kind:") {
			if seen {
				return index
			}
			seen = true
		}
		index++
	}
	return 0
}

// readPart reads one part between separators, which is a YAML document or a stream of JSON values.
func (p *parser) readPart(text string, line int) error {
	if !startsLikeJSON(text) {
		return p.readYAML(text, line)
	}
	retry := *p
	err := p.readJSON(text, line)
	// If the first value fails, the part may still be YAML, as JSON with a trailing comma is. kubectl reads that too.
	if err != nil && len(p.documents) == len(retry.documents) && retry.readYAML(text, line) == nil {
		*p = retry
		return nil
	}
	return err
}

func startsLikeJSON(text string) bool {
	rest, isObject := strings.CutPrefix(strings.TrimSpace(text), "{")
	return isObject && strings.HasPrefix(strings.TrimSpace(rest), `"`)
}

func (p *parser) startDocument(line int) error {
	p.where = Where{File: p.where.File, Document: p.where.Document + 1, Line: line}
	return p.used.addObject()
}

func (p *parser) readJSON(text string, line int) error {
	for {
		rest := strings.TrimLeft(text, " \t\n\uFEFF")
		line += strings.Count(text[:len(text)-len(rest)], "\n")
		text = rest
		if text == "" || text[0] == '#' && !hasContent(text) {
			return nil
		}
		if err := p.startDocument(line); err != nil {
			return err
		}
		var value json.RawMessage
		err := json.NewDecoder(strings.NewReader(text)).Decode(&value)
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return fmt.Errorf("line %d is not valid JSON: %w", line+strings.Count(text[:max(syntax.Offset-1, 0)], "\n"), err)
		}
		if err != nil {
			return fmt.Errorf("the JSON breaks off (%w); check that the file is whole", io.ErrUnexpectedEOF)
		}
		if err := p.used.addEntries(countEntries(text[:len(value)])); err != nil {
			return err
		}
		if err := p.decode(value); err != nil {
			return err
		}
		line += bytes.Count(value, []byte("\n"))
		text = text[len(value):]
	}
}

func (p *parser) readYAML(text string, line int) error {
	if err := p.startDocument(line); err != nil {
		return err
	}
	// The second object would silently replace the first.
	if offset := secondKind(text); offset > 0 {
		return fmt.Errorf("line %d gives a second kind; put a line of --- between two objects", line+offset)
	}
	if err := p.used.addYAML(text); err != nil {
		return err
	}
	before := p.used
	data, err := yamlToJSON(text, &p.used)
	if errors.Is(err, errAliasLimit) {
		return err
	}
	if err != nil {
		// Parse it again after blank lines, so that the error has the line numbers of the file.
		if _, placed := yamlToJSON(strings.Repeat("\n", line-1)+text, &before); placed != nil {
			err = placed
		}
		return fmt.Errorf("it is not valid YAML: %.200s", strings.TrimPrefix(err.Error(), "yaml: "))
	}
	return p.decode(data)
}

// yamlToJSON converts a document as kubectl does, once its aliases are known to be within the limit.
func yamlToJSON(text string, used *usage) ([]byte, error) {
	if err := used.addAliases(text); err != nil {
		return nil, err
	}
	return yaml.YAMLToJSON([]byte(text))
}

func (p *parser) decode(data []byte) error {
	var value any
	if err := utiljson.Unmarshal(data, &value); err != nil || value == nil {
		return err
	}
	return p.add(value)
}

// add records an object, or the items of a List. The items of nested Lists are numbered along with the outer ones.
func (p *parser) add(value any) error {
	fields, ok := value.(map[string]any)
	if !ok {
		return errors.New("it is not a Kubernetes object; write one with an apiVersion and a kind, or several with --- between them")
	}
	object := &unstructured.Unstructured{Object: fields}
	if object.GetKind() == "" {
		return errors.New("it has no kind; add one, such as kind: Pod")
	}
	if max(len(object.GetKind()), len(object.GetAPIVersion())) > maxTypeLength {
		return fmt.Errorf("its kind or apiVersion is over the limit of %d characters; correct it", maxTypeLength)
	}
	if version, err := schema.ParseGroupVersion(object.GetAPIVersion()); err != nil || version.Version == "" {
		return errors.New("it has no valid apiVersion; add one, such as apiVersion: v1")
	}
	itemKind, namedList := strings.CutSuffix(object.GetKind(), "List")
	listed, hasItems := fields["items"]
	if isList := namedList && (hasItems || itemKind == ""); !isList {
		p.documents = append(p.documents, Document{Object: object, Where: p.where})
		return nil
	}
	items, ok := listed.([]any)
	if !ok && listed != nil {
		return errors.New("its items are not a list; start each with a dash")
	}
	for _, item := range items {
		p.where.Item++
		if err := p.used.addObject(); err != nil {
			return err
		}
		// The API server leaves these out of the items of, say, a PodList.
		if fields, ok := item.(map[string]any); ok && fields["kind"] == nil && fields["apiVersion"] == nil {
			fields["kind"], fields["apiVersion"] = itemKind, object.GetAPIVersion()
		}
		if err := p.add(item); err != nil {
			return err
		}
	}
	return nil
}
