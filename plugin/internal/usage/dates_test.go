package usage

import (
	"errors"
	"strings"
	"testing"
	"time"

	stored "quotient.dev/quotient/internal/usage"
)

// now is a Tuesday in UTC, and still the Monday where it is given.
var now = time.Date(2026, time.December, 14, 22, 30, 0, 0, time.FixedZone("", -5*3600))

var readableDates = map[string][]string{
	"2026-11-01 through 2026-11-30": {
		"2026-11", "2026/11", "11/2026", "202611", "Nov 2026", " NOVEMBER, 2026 ", "2026 nov", "Nov. 2026", "nov2026", "November", "last-month", "Last Month", "1 month ago", "2026–11",
	},
	"2026-11-03": {
		"2026-11-03", "2026/11/3", "2026.11.03", "20261103", "3 Nov 2026", "03-Nov-2026", "3nov2026", "Nov 3, 2026", "November 3rd", "3rd of November", "2026 Nov 3", "42d", "6w",
	},
	"2026-12-15":                    {"today", "0d", "15 Dec"},
	"2026-12-14":                    {"yesterday", "1 day ago"},
	"2026-12-08":                    {"7d", "-7d", "7 days", "1 week ago"},
	"2025-12-16":                    {"16 Dec"},
	"2024-02-29":                    {"29 Feb 2024"},
	"2026-09-01 through 2026-09-30": {"Sept"},
	"2026-12-01 through 2026-12-31": {"this-month", "December"},
	"2026-12-07 through 2026-12-13": {"last-week"},
	"2025-01-01 through 2025-12-31": {"2025", "last year"},
}

func TestDatesAreReadAsPeopleWriteThem(t *testing.T) {
	for want, texts := range readableDates {
		for _, text := range texts {
			if got, err := parseSpan(text, now); err != nil || got.String() != want {
				t.Errorf("%q: got %v, %v, want %s", text, got, err, want)
			}
		}
	}
	for text, today := range map[string]time.Time{
		"December":   time.Date(2027, time.January, 1, 0, 0, 0, 0, time.UTC),
		"last-month": time.Date(2027, time.January, 31, 0, 0, 0, 0, time.UTC),
		"3mo":        time.Date(2027, time.March, 31, 0, 0, 0, 0, time.UTC),
	} {
		if got, err := parseSpan(text, today); err != nil || got.String() != "2026-12-01 through 2026-12-31" {
			t.Errorf("%q on %v: got %v, %v", text, today, got, err)
		}
	}
}

func TestWhatIsNoDateIsRefused(t *testing.T) {
	for want, texts := range map[error][]string{
		errAmbiguous:  {"03/04/2026", "3.4.26", "11-03", "26-11-03"},
		errNoSuchDay:  {"2026-13", "2026-00", "2026-02-29", "31 Nov 2026", "0 Nov"},
		errHasTime:    {"2026-11-03T10:00:00Z", "3 Nov 10:00"},
		errUnreadable: {"", "11", "ju", "Novembre", "7m", "99999d", "0001-01-01", "soon", strings.Repeat("2026", 1000)},
	} {
		for _, text := range texts {
			if got, err := parseSpan(text, now); !errors.Is(err, want) {
				t.Errorf("%.20q: got %v, %v, want %v", text, got, err, want)
			}
		}
	}
}

func TestTheFlagsIncludeBothEnds(t *testing.T) {
	for want, flags := range map[string]dates{
		"2026-12-01 through 2026-12-15": {},
		"2026-11-01 through 2026-11-30": {month: new("Nov")},
		"2026-11-03":                    {since: new("2026-11-03"), until: new("2026-11-03")},
		"2026-09-01 through 2026-10-31": {since: new("2026-09"), until: new("2026-10")},
		"2026-12-08 through 2026-12-15": {since: new("7d")},
		"2026-10-01 through 2026-10-20": {until: new("20 Oct")},
		"2026-01-01 through 2026-12-15": {since: new("2026"), until: new("2099")},
	} {
		if got, err := flags.span(now); err != nil || got.String() != want {
			t.Errorf("got %v, %v, want %s", got, err, want)
		}
	}
}

func FuzzParseSpan(f *testing.F) {
	for _, texts := range readableDates {
		for _, text := range texts {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		span, err := parseSpan(text, now)
		if err != nil {
			return
		}
		if !span.Start.Before(span.End) || span.Start != stored.DayOf(span.Start) || span.End != stored.DayOf(span.End) || span.End.Sub(span.Start) > 366*stored.Day {
			t.Fatalf("%q is from %v to %v", text, span.Start, span.End)
		}
		if again, err := parseSpan(span.Start.Format(time.DateOnly), now); span.Start.Year() >= 2000 && (err != nil || again != day(span.Start)) {
			t.Fatalf("the start of %q reads back as %v, %v", text, again, err)
		}
		if _, err := selectorFor(span, ""); err != nil {
			t.Fatalf("%q cannot be listed: %v", text, err)
		}
	})
}
