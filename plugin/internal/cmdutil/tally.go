package cmdutil

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize/english"

	"quotient.dev/quotient/internal/reason"
)

// kube-scheduler writes its tally as "0/3 nodes are available: 1 this, 2 that. preemption: …".
var (
	tallyStart = regexp.MustCompile(`^0/\d+ nodes are available: `)
	// tallyEnd takes in what follows about kube-scheduler's own preemption and DRA. Neither can see a shortage of cards.
	tallyEnd = regexp.MustCompile(`(?s)\.?( no new claims to deallocate.*| preemption: .*)?$`)
	// groupStart is the count before a reason. No group is empty, and placement.Refusal.Tagged keeps this out of Quotient's texts.
	groupStart = regexp.MustCompile(`(?:^|, )([1-9]\d*) `)
)

// Refusal is why some nodes do not take a pod.
type Refusal struct {
	// Nodes is 0 where the scheduler did not count them.
	Nodes int
	// Reason is the text, without its tag.
	Reason string
	// Code is empty if the text has no tag, as with kube-scheduler's own reasons.
	Code reason.Code
}

func newRefusal(nodes int, text string) Refusal {
	code, untagged := reason.Read(text)
	return Refusal{Nodes: nodes, Reason: untagged, Code: code}
}

func (r Refusal) String() string {
	switch {
	case r.Nodes == 0:
		return r.Reason
	case strings.HasPrefix(r.Reason, "node(s) "):
		return strconv.Itoa(r.Nodes) + " " + r.Reason
	}
	return english.Plural(r.Nodes, "node", "") + ": " + r.Reason
}

// Refusals splits the message of an unschedulable pod into its reasons. It returns at least one.
func Refusals(message string) []Refusal {
	message = reason.StripParkingMarks(message)
	header := tallyStart.FindString(message)
	if header == "" {
		return []Refusal{newRefusal(0, message)}
	}
	// A tagged text may quote the pod, so the tally's end is sought only after the last tag.
	tagged, rest := reason.CutAfterTags(message[len(header):])
	tally := tagged + rest[:tallyEnd.FindStringIndex(rest)[0]]

	starts := groupStart.FindAllStringSubmatchIndex(tally, -1)
	if len(starts) == 0 || starts[0][0] > 0 {
		return []Refusal{newRefusal(0, tally)}
	}
	refusals := make([]Refusal, len(starts))
	for i, start := range starts {
		end := len(tally)
		if i+1 < len(starts) {
			end = starts[i+1][0]
		}
		nodes, _ := strconv.Atoi(tally[start[2]:start[3]]) // It is only digits.
		refusals[i] = newRefusal(nodes, tally[start[1]:end])
	}
	return refusals
}
