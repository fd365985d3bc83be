package cmdutil

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize/english"

	"quotient.dev/quotient/internal/parking"
)

var (
	// kube-scheduler writes "0/3 nodes are available: 1 this, 2 that. preemption: …". Our own reasons have commas and numbers too.
	// What follows the reasons is about its own preemption and DRA, neither of which can see a shortage of cards.
	tally      = regexp.MustCompile(`^0/\d+ nodes are available: (.*?)\.?( no new claims to deallocate.*| preemption: .*)?$`)
	groupStart = regexp.MustCompile(`(?:^|, )(\d+) `)
	notAGroup  = regexp.MustCompile(`^(installed|known|healthy and|empty|free|with room|served|below it)`)
)

// Refusal is why some nodes do not take a pod. Nodes is 0 where the scheduler did not count them.
type Refusal struct {
	Nodes  int
	Reason string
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

// Refusals takes apart the message of an unschedulable pod. It returns at least one.
func Refusals(message string) []Refusal {
	message = parking.Strip(message)
	found := tally.FindStringSubmatch(message)
	if found == nil {
		return []Refusal{{Reason: message}}
	}
	text := found[1]
	starts := slices.DeleteFunc(groupStart.FindAllStringSubmatchIndex(text, -1), func(at []int) bool { return notAGroup.MatchString(text[at[1]:]) })
	if len(starts) == 0 || starts[0][0] > 0 {
		return []Refusal{{Reason: text}}
	}
	refusals := make([]Refusal, len(starts))
	for i, at := range starts {
		end := len(text)
		if i+1 < len(starts) {
			end = starts[i+1][0]
		}
		nodes, _ := strconv.Atoi(text[at[2]:at[3]]) // They are digits.
		refusals[i] = Refusal{nodes, text[at[1]:end]}
	}
	return refusals
}
