package usage

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
)

const (
	// MaxUsers is the number of users that a record tells apart. The others are summed as Other.
	MaxUsers = 250
	// Other is the user of those, and also the team of the last series that a record has room for.
	Other = "other"
	// Past maxUserSeries every new series is of the user Other, and past maxSeries all are one. That keeps a record under etcd's size limit.
	maxUserSeries, maxSeries = 320, 383
	// MaxUserLength and maxModelLength are the schema's.
	MaxUserLength, maxModelLength = 128, 256

	teamSeparator = "/"
)

// Key says whose use a series is.
type Key struct {
	// teams has the names of Teams with slashes in between, so that a Key can be compared.
	teams       string
	Model, User string
}

// NewKey returns a Key. teams is the path of a namespace's team. A set of models that is too long to store is unknown.
func NewKey(teams []string, model, user string) Key {
	if len(model) > maxModelLength {
		model = gpu.UnknownModel
	}
	return Key{strings.Join(teams, teamSeparator), model, user}
}

// Teams returns the namespace's team and those above it, or nil if it had none.
func (k Key) Teams() []string {
	if k.teams == "" {
		return nil
	}
	return strings.Split(k.teams, teamSeparator)
}

// Team returns the first of those, or "".
func (k Key) Team() string {
	name, _, _ := strings.Cut(k.teams, teamSeparator)
	return name
}

func (k Key) compare(other Key) int {
	return cmp.Or(cmp.Compare(k.teams, other.teams), cmp.Compare(k.Model, other.Model), cmp.Compare(k.User, other.User))
}

// Days has the amounts of each day of a month. The first is at index 0.
type Days [31]Amounts

// Record is one month of a namespace's usage.
type Record struct {
	Namespace string
	// Month is its start.
	Month        time.Time
	CountedUntil time.Time
	Series       map[Key]*Days
	// Versions is as in the stored form.
	Versions map[string]string
}

// NewRecord returns an empty record for the month that a time is in.
func NewRecord(namespace string, in time.Time) *Record {
	return &Record{Namespace: namespace, Month: MonthOf(in), CountedUntil: MonthOf(in), Series: map[Key]*Days{}}
}

// Name returns that of the record's GPUUsage.
func (r *Record) Name() string { return r.Namespace + "." + r.Month.Format(MonthLayout) }

// ParseName undoes Name.
func ParseName(name string) (namespace string, month time.Time, err error) {
	namespace, monthText, _ := strings.Cut(name, ".")
	if month, err = time.Parse(MonthLayout, monthText); err != nil {
		return "", time.Time{}, errors.New("its name is not NAMESPACE.YYYY-MM")
	}
	return namespace, month, nil
}

// Add adds to one day of the record's month. A correction takes no amount below 0. No amount is dropped, however many keys there are.
func (r *Record) Add(key Key, day time.Time, amounts Amounts) {
	if r.Series[key] == nil {
		key = r.withRoom(key)
	}
	if r.Series[key] == nil {
		r.Series[key] = &Days{}
	}
	sum := &r.Series[key][day.UTC().Day()-1]
	for m, amount := range sum.Add(amounts) {
		sum[m] = max(amount, 0)
	}
}

// withRoom returns the key that stands in for a new one.
func (r *Record) withRoom(key Key) Key {
	users := map[string]bool{key.User: true}
	for known := range r.Series {
		users[known.User] = true
	}
	delete(users, "")
	delete(users, Other)
	if key.User != "" && len(users) > MaxUsers || len(r.Series) >= maxUserSeries {
		key.User = Other
	}
	if r.Series[key] == nil && len(r.Series) >= maxSeries {
		return Key{Other, gpu.UnknownModel, Other}
	}
	return key
}

// Encode returns the record as it is stored.
func (r *Record) Encode() *v1alpha1.GPUUsage {
	month := r.Month.Format(MonthLayout)
	object := &v1alpha1.GPUUsage{
		ObjectMeta: metav1.ObjectMeta{Name: r.Name(), Labels: map[string]string{v1alpha1.LabelNamespace: r.Namespace, v1alpha1.LabelMonth: month}},
		Spec:       v1alpha1.GPUUsageSpec{Namespace: r.Namespace, Month: month, CountedUntil: r.CountedUntil.UTC().Format(time.RFC3339Nano), Versions: r.Versions},
	}
	var total Amounts
	for _, key := range slices.SortedFunc(maps.Keys(r.Series), Key.compare) {
		for _, day := range r.Series[key] {
			total = total.Add(day)
		}
		object.Spec.Series = append(object.Spec.Series, v1alpha1.UsageSeries{Teams: key.Teams(), Model: key.Model, User: key.User, Days: r.Series[key].encode()})
	}
	object.Spec.GPUHours = strconv.FormatFloat(total.Hours(GPUs), 'f', 2, 64)
	return object
}

func (d *Days) encode() string {
	var text []byte
	for i, amounts := range d {
		used := amounts[:]
		for len(used) > 0 && used[len(used)-1] == 0 {
			used = used[:len(used)-1]
		}
		if len(used) == 0 {
			continue
		}
		if len(text) > 0 {
			text = append(text, ';')
		}
		text = strconv.AppendInt(text, int64(i+1), 10)
		for _, amount := range used {
			text = strconv.AppendInt(append(text, ' '), amount, 10)
		}
	}
	return string(text)
}

// DamagedError says that a GPUUsage cannot be read whole.
type DamagedError struct {
	Name  string
	Cause error
}

func (e *DamagedError) Error() string {
	return fmt.Sprintf("GPUUsage %s is damaged: %v", e.Name, e.Cause)
}

func (e *DamagedError) Unwrap() error { return e.Cause }

// Decode reads a stored record. Its error is a *DamagedError, beside which it returns the series that can be read. It returns no
// record only if the object's name is not that of one. CountedUntil is empty if that cannot be read.
func Decode(object *v1alpha1.GPUUsage) (*Record, error) {
	namespace, month, err := ParseName(object.Name)
	if err != nil {
		return nil, &DamagedError{object.Name, err}
	}
	r, spec := NewRecord(namespace, month), &object.Spec
	r.Versions = spec.Versions
	var first error
	if spec.Namespace != namespace || spec.Month != month.Format(MonthLayout) {
		first = errors.New("its namespace or month is not the one in its name")
	}
	end := month.AddDate(0, 1, 0)
	if r.CountedUntil, err = time.Parse(time.RFC3339, spec.CountedUntil); err != nil || r.CountedUntil.Before(month) || r.CountedUntil.After(end) {
		r.CountedUntil, first = time.Time{}, cmp.Or(first, fmt.Errorf("countedUntil %.40q is not a time in its month", spec.CountedUntil))
	}
	for i := range spec.Series {
		s := &spec.Series[i]
		key := NewKey(s.Teams, s.Model, s.User)
		days, err := decodeDays(s.Days, end.Add(-Day).Day())
		if err == nil && r.Series[key] != nil {
			err = errors.New("an earlier one has the same team, model and user")
		}
		if err != nil {
			first = cmp.Or(first, fmt.Errorf("series %d: %w", i, err))
			continue
		}
		r.Series[key] = days
	}
	if first != nil {
		return r, &DamagedError{object.Name, first}
	}
	return r, nil
}

func decodeDays(text string, lastDay int) (*Days, error) {
	days, before := &Days{}, 0
	for entry := range strings.SplitSeq(text, ";") {
		if text == "" {
			break
		}
		dayText, numbers, _ := strings.Cut(entry, " ")
		day, err := strconv.Atoi(dayText)
		if err != nil || day <= before || day > lastDay {
			return nil, fmt.Errorf("%.20q is not a day of the month after day %d", dayText, before)
		}
		before = day
		m := Measure(0)
		for number := range strings.SplitSeq(numbers, " ") {
			amount, err := strconv.ParseInt(number, 10, 64)
			if err != nil || amount < 0 || m == measures {
				return nil, fmt.Errorf("day %d has %.20q, which is not one of its eight whole numbers", day, number)
			}
			days[day-1][m] = amount
			m++
		}
	}
	return days, nil
}
