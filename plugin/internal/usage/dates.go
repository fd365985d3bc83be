package usage

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"quotient.dev/quotient/api/v1alpha1"
	stored "quotient.dev/quotient/internal/usage"
)

// Span is a run of whole days in UTC. End is the start of the day after its last.
type Span struct{ Start, End time.Time }

func day(t time.Time) Span {
	start := stored.DayOf(t)
	return Span{start, start.AddDate(0, 0, 1)}
}

func week(t time.Time) Span {
	start, end := stored.PeriodOf(v1alpha1.PeriodWeek, t)
	return Span{start, end}
}

// Month returns the month that a time is in.
func Month(t time.Time) Span {
	start, end := stored.PeriodOf(v1alpha1.PeriodMonth, t)
	return Span{start, end}
}

func year(t time.Time) Span {
	start := time.Date(t.UTC().Year(), time.January, 1, 0, 0, 0, 0, time.UTC)
	return Span{start, start.AddDate(1, 0, 0)}
}

func (s Span) lastDay() time.Time { return s.End.AddDate(0, 0, -1) }

func (s Span) isMonth() bool { return s == Month(s.Start) }

// String names the first day and the last.
func (s Span) String() string {
	if s == day(s.Start) {
		return s.Start.Format(time.DateOnly)
	}
	return s.Start.Format(time.DateOnly) + " through " + s.lastDay().Format(time.DateOnly)
}

const maxDateLength = 64

var (
	errUnreadable = errors.New("cannot be read")
	errAmbiguous  = errors.New("is ambiguous, since countries order the day and the month differently")
	errHasTime    = errors.New("has a time of day, and usage is kept by whole days in UTC")
	errNoSuchDay  = errors.New("is not in the calendar")
)

// These match a date in lower case, with one space in place of each run of separators.
var (
	separators = regexp.MustCompile(`[\s\pZ,./_\p{Pd}]+`)
	relative   = regexp.MustCompile(`^(this|current|last|previous) (week|month|year)$`)
	ago        = regexp.MustCompile(`^(\d{1,3}) ?(d|days?|w|weeks?|mo|months?)(?: ago)?$`)
	yearLast   = regexp.MustCompile(`^\d\d? \d\d?(?: \d\d| \d{4})?$`)
	layouts    = func() (all []*regexp.Regexp) {
		parts := strings.NewReplacer("Y", `(?P<year>20\d\d)`, "M", `(?P<month>\d\d?)`, "N", `(?P<month>[a-z]{3,})`, "D", `(?P<day>\d\d?)(?:st|nd|rd|th)?`)
		for _, layout := range []string{"Y(?: M(?: D)?)?", "M Y", "Y N(?: D)?", "N(?: ?Y)?", "N D(?: Y)?", "D ?(?:of )?N(?: ?Y)?", `Y(?<month>\d\d)(?<day>\d\d)?`} {
			all = append(all, regexp.MustCompile("^"+parts.Replace(layout)+"$"))
		}
		return all
	}()
)

// parseSpan reads a day, a week, a month or a year. Without a year, it is the latest one that has begun.
func parseSpan(text string, now time.Time) (Span, error) {
	if len(text) > maxDateLength {
		return Span{}, errUnreadable
	}
	now = now.UTC()
	words := strings.TrimSpace(separators.ReplaceAllString(strings.ToLower(text), " "))
	switch {
	case words == "today" || words == "now":
		return day(now), nil
	case words == "yesterday":
		return day(now.AddDate(0, 0, -1)), nil
	case strings.Contains(words, ":"):
		return Span{}, errHasTime
	case yearLast.MatchString(words):
		return Span{}, errAmbiguous
	}
	if m := relative.FindStringSubmatch(words); m != nil {
		around := map[string]func(time.Time) Span{"week": week, "month": Month, "year": year}[m[2]]
		if m[1] == "last" || m[1] == "previous" {
			return around(around(now).Start.AddDate(0, 0, -1)), nil
		}
		return around(now), nil
	}
	if m := ago.FindStringSubmatch(words); m != nil {
		n, _ := strconv.Atoi(m[1]) // It has three digits at most.
		switch m[2][0] {
		case 'm':
			return Month(stored.MonthOf(now).AddDate(0, -n, 0)), nil
		case 'w':
			n *= 7
		}
		return day(now.AddDate(0, 0, -n)), nil
	}
	for _, layout := range layouts {
		if m := layout.FindStringSubmatch(words); m != nil {
			part := map[string]string{}
			for i, name := range layout.SubexpNames() {
				part[name] = m[i]
			}
			return spanOf(part["year"], part["month"], part["day"], now)
		}
	}
	return Span{}, errUnreadable
}

// spanOf takes the parts of a date, of which some may be empty.
func spanOf(yearText, monthText, dayText string, now time.Time) (Span, error) {
	y, _ := strconv.Atoi(yearText)
	if monthText == "" {
		return year(time.Date(y, time.January, 1, 0, 0, 0, 0, time.UTC)), nil
	}
	month, err := parseMonth(monthText)
	if err != nil {
		return Span{}, err
	}
	d, around := 1, Month
	if dayText != "" {
		d, _ = strconv.Atoi(dayText)
		around = day
	}
	if yearText == "" {
		if y = now.Year(); month > now.Month() || month == now.Month() && d > now.Day() {
			y--
		}
	}
	date := time.Date(y, month, d, 0, 0, 0, 0, time.UTC)
	if date.Month() != month || date.Day() != d {
		return Span{}, errNoSuchDay
	}
	return around(date), nil
}

// parseMonth reads a number, or three or more letters of an English name.
func parseMonth(text string) (time.Month, error) {
	if number, err := strconv.Atoi(text); err == nil {
		return time.Month(number), nil
	}
	for month := time.January; month <= time.December; month++ {
		if strings.HasPrefix(strings.ToLower(month.String()), text) {
			return month, nil
		}
	}
	return 0, errUnreadable
}

// dates holds the flags that say which days a report covers. Each is nil unless it was given.
type dates struct{ month, since, until *string }

// span returns the days, which never go past today.
func (d dates) span(now time.Time) (Span, error) {
	const (
		monthExample = "write a month such as 2026-11, 'Nov 2026', November or last-month"
		dayExample   = "write a day such as 2026-11-03, '3 Nov 2026', yesterday or 7d, or a month such as 2026-11"
	)
	read := func(flag string, text *string, example string, otherwise Span) (Span, error) {
		if text == nil {
			return otherwise, nil
		}
		s, err := parseSpan(*text, now)
		if err != nil {
			return s, fmt.Errorf("--%s %.64q %w; %s", flag, *text, err, example)
		}
		return s, nil
	}
	if d.month != nil && (d.since != nil || d.until != nil) {
		return Span{}, errors.New("--month cannot go with --since or --until; for several months, write --since 2026-09 --until 2026-11")
	}
	month, err := read("month", d.month, monthExample, Month(now))
	if err != nil {
		return Span{}, err
	}
	if !month.isMonth() {
		return Span{}, fmt.Errorf("--month %.64q is %s, and not a month; %s, or use --since and --until", *d.month, month, monthExample)
	}
	last, err := read("until", d.until, dayExample, month)
	if err != nil {
		return Span{}, err
	}
	today := day(now)
	first, err := read("since", d.since, dayExample, Month(stored.Earliest(last.Start, now)))
	if d.month != nil {
		first = month
	}
	switch {
	case err != nil:
		return Span{}, err
	case first.Start.After(now):
		return Span{}, fmt.Errorf("%s is in the future, since today is %s in UTC; name an earlier time", day(first.Start), today)
	case !first.Start.Before(last.End):
		return Span{}, fmt.Errorf("--since is %s, which is after --until, %s; swap them, or give each its year", day(first.Start), day(last.lastDay()))
	}
	return Span{first.Start, stored.Earliest(last.End, today.End)}, nil
}
