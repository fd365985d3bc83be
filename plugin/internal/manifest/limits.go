package manifest

import (
	"errors"
	"fmt"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"
)

// The limits of one Read, over all its files. A decoded value takes far more memory than its text, and an alias can expand to
// any amount of text, so the size of the input alone does not bound the cost of reading it.
const (
	// maxBytes counts the bytes of the files.
	maxBytes = 32 << 20
	// maxObjects counts documents and the items of Lists.
	maxObjects = 50_000
	// maxEntries counts keys and list items.
	maxEntries = 2_000_000
	// These two limit one YAML document, whose syntax tree and JSON form are in memory at the same time.
	maxYAMLBytes   = 12 << 20
	maxYAMLEntries = 750_000
	// maxAliasBytes is the most that aliases may add. Each key or value that they repeat counts as its text and aliasNodeBytes.
	maxAliasBytes  = 8 << 20
	aliasNodeBytes = 16
)

// usage counts what has been read so far. Each method returns an error if its addition exceeds a limit, before anything is decoded.
type usage struct {
	objects, entries, aliasBytes int
}

func (u *usage) addObject() error {
	u.objects++
	if u.objects > maxObjects {
		return fmt.Errorf("it takes the input over the limit of %d objects; pass it in parts", maxObjects)
	}
	return nil
}

func (u *usage) addEntries(entries int) error {
	u.entries += entries
	if u.entries > maxEntries {
		return fmt.Errorf("it takes the input over the limit of %d keys and list items; pass it in parts", maxEntries)
	}
	return nil
}

func (u *usage) addYAML(text string) error {
	const remedy = "put --- between its objects, or pass it as JSON"
	if len(text) > maxYAMLBytes {
		return fmt.Errorf("it is over the limit of %d MiB in one YAML document; %s", maxYAMLBytes>>20, remedy)
	}
	entries := countEntries(text)
	if entries > maxYAMLEntries {
		return fmt.Errorf("it is over the limit of %d keys and list items in one YAML document; %s", maxYAMLEntries, remedy)
	}
	return u.addEntries(entries)
}

// addAliases adds the size that the aliases of a YAML document expand to. It returns the YAML parser's error for a malformed document.
func (u *usage) addAliases(text string) error {
	if !strings.Contains(text, "&") || !strings.Contains(text, "*") {
		return nil
	}
	var root yamlv3.Node
	if err := yamlv3.Unmarshal([]byte(text), &root); err != nil {
		return err
	}
	_, err := u.expandedSize(&root, map[*yamlv3.Node]int{})
	return err
}

var (
	errAliasLimit = fmt.Errorf("its aliases (*name) take the input over the limit of %d MiB of repeated content; use fewer or smaller ones, or pass it in parts", maxAliasBytes>>20)
	errAliasCycle = errors.New("an anchor contains an alias of itself")
)

// expandedSize returns the size that a node would have with its aliases written out, and adds those to the usage.
// anchors holds the size of each anchored node that has ended, so no node is visited twice.
func (u *usage) expandedSize(node *yamlv3.Node, anchors map[*yamlv3.Node]int) (int, error) {
	if node.Kind == yamlv3.AliasNode {
		size, ended := anchors[node.Alias]
		if !ended {
			return 0, errAliasCycle
		}
		u.aliasBytes += size
		if u.aliasBytes > maxAliasBytes {
			return 0, errAliasLimit
		}
		return size, nil
	}
	total := aliasNodeBytes + len(node.Value)
	for _, child := range node.Content {
		size, err := u.expandedSize(child, anchors)
		if err != nil {
			return 0, err
		}
		total += size
	}
	if node.Anchor != "" {
		anchors[node] = total
	}
	return total, nil
}

// countEntries returns an upper bound of the keys and list items in YAML or JSON, without parsing it. Each of them needs
// one of the characters that it counts. Those within strings and comments are counted too.
func countEntries(text string) int {
	entries := 0
	for i := range len(text) {
		switch text[i] {
		case ':', ',', '?', '[', '{':
			entries++
		case '-':
			// A dash within a word starts no list item. YAML has line breaks outside ASCII.
			if inWord := i+1 < len(text) && text[i+1] > ' ' && text[i+1] <= '~'; !inWord {
				entries++
			}
		}
	}
	return entries
}
