package checkpoint

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

const (
	// formatVersion is raised only by a change of meaning, since readers skip the fields that they do not know. A later
	// format may differ in everything else, provided that it starts with its version.
	formatVersion = 1
	// maxSize bounds the memory that a stray file can cost. A checkpoint of 1,000 containers with eight GPUs each has under 2 MiB.
	maxSize = 8 << 20
)

// errNewer is wrapped by the error about a checkpoint that a later release wrote.
var errNewer = errors.New("a newer release wrote it")

// Checkpoint is all that an agent keeps across a restart.
type Checkpoint struct {
	// Node and Policy say where, and under which allocation policy, it was written.
	Node   string `json:"node"`
	Policy string `json:"policy"`
	// Entries is sorted by pod UID and container.
	Entries []Entry `json:"entries"`
	Cards   []Card  `json:"cards,omitempty"`
	// Ignored holds the namespaces that Quotient leaves alone, for when the API server is away. It is empty until they are known.
	Ignored []string `json:"ignored,omitempty"`
	// Pauses may also hold containers that have ended.
	Pauses []Pause `json:"pauses,omitempty"`
}

// Pause is a container that the agent has paused, and that must be killed or resumed.
type Pause struct {
	ID string `json:"id"`
	// OverVRAM is the message for a container that is stopped for its VRAM. It is empty for one whose pod was deleted.
	OverVRAM string `json:"overVRAM,omitempty"`
}

// envelope has the checksum of the stored bytes, not of Go's structs, so that a new field leaves old sums valid.
type envelope struct {
	Checksum string          `json:"checksum"`
	Data     json.RawMessage `json:"data"`
}

func checksum(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

func encode(c *Checkpoint) ([]byte, error) {
	data, err := json.Marshal(c)
	return fmt.Appendf(nil, `{"version":%d,"checksum":%q,"data":%s}`+"\n", formatVersion, checksum(data), data), err
}

// decode needs no more than the first maxSize+1 bytes. It accepts a byte-order mark or white space, which an editor may have added.
func decode(text []byte) (Checkpoint, error) {
	tooLarge := len(text) > maxSize
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	version, err := versionOf(text)
	switch {
	case version > formatVersion:
		return Checkpoint{}, fmt.Errorf("%w, in format version %d where this one reads %d", errNewer, version, formatVersion)
	case tooLarge:
		return Checkpoint{}, fmt.Errorf("it is larger than %d MiB", maxSize>>20)
	case len(bytes.TrimSpace(text)) == 0:
		return Checkpoint{}, errors.New("it is empty")
	case err != nil:
		return Checkpoint{}, fmt.Errorf("it is damaged: %w", err)
	case version != formatVersion:
		return Checkpoint{}, errors.New("it names no format version")
	}

	var stored envelope
	var data bytes.Buffer
	if err := json.Unmarshal(text, &stored); err != nil {
		return Checkpoint{}, fmt.Errorf("it is damaged: %w", err)
	}
	if json.Compact(&data, stored.Data) != nil || checksum(data.Bytes()) != stored.Checksum {
		return Checkpoint{}, errors.New("its checksum is wrong")
	}
	var c Checkpoint
	if err := json.Unmarshal(data.Bytes(), &c); err != nil {
		return Checkpoint{}, fmt.Errorf("it is damaged: %w", err)
	}
	return c, c.validate()
}

// versionOf reads no further than the version, since what follows it may be a later format's. It returns 0 if there is none.
func versionOf(text []byte) (version int64, err error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	if token, err := decoder.Token(); token != json.Delim('{') {
		return 0, err
	}
	for decoder.More() {
		key, err := decoder.Token()
		if err != nil {
			return 0, err
		}
		if key == "version" {
			err = decoder.Decode(&version)
			return version, err
		}
		if err := decoder.Decode(new(json.RawMessage)); err != nil {
			return 0, err
		}
	}
	return 0, nil
}

func (c *Checkpoint) validate() error {
	for i, e := range c.Entries {
		switch {
		case i > 0 && compareKeys(c.Entries[i-1], e) >= 0:
			return fmt.Errorf("entry %d is out of order", i)
		case slices.ContainsFunc(e.NICs, func(n NIC) bool { return n.PPM < 0 }), slices.ContainsFunc(e.Blocks, func(b Block) bool { return b.Size < 0 }):
			return fmt.Errorf("entry %d holds a negative amount", i)
		}
	}
	taken := map[string]bool{"": true}
	for i, card := range c.Cards {
		if taken[card.UUID] {
			return fmt.Errorf("card %d has no UUID of its own", i)
		}
		taken[card.UUID] = true
	}
	return nil
}
