package usage

import (
	"context"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"quotient.dev/quotient/api/v1alpha1"
	stored "quotient.dev/quotient/internal/usage"
	"quotient.dev/quotient/plugin/internal/cmdutil"
)

const h100, t4 = "NVIDIA H100 80GB HBM3", "Tesla T4"

// cluster serves records by their labels and in pages, as an API server does.
type cluster struct {
	records map[string]*stored.Record
	// edit, if set, changes the stored objects.
	edit func([]v1alpha1.GPUUsage) []v1alpha1.GPUUsage
	err  error
	// sent has the size of each page.
	sent []int
}

// held is what a GPU of 100 TFlops and 80Gi adds in this many hours.
func held(hours int64) stored.Amounts {
	return stored.Amounts{stored.GPUs: hours * 3600e3, stored.TFlops: hours * 3600e5, stored.VRAM: hours * 3600 * 80 * 1024}
}

func (c *cluster) add(date, namespace, team, model, user string, amounts stored.Amounts) {
	day, _ := time.Parse(time.DateOnly, date)
	name := namespace + date[:7]
	if c.records == nil {
		c.records = map[string]*stored.Record{}
	}
	if c.records[name] == nil {
		c.records[name] = stored.NewRecord(namespace, day)
		c.records[name].CountedUntil = stored.Earliest(Month(day).End, now)
	}
	c.records[name].Add(stored.NewKey(strings.Fields(team), model, user), day, amounts)
}

func (c *cluster) list(_ context.Context, _ client.WithWatch, into client.ObjectList, opts ...client.ListOption) error {
	o, list := (&client.ListOptions{}).ApplyOptions(opts), into.(*v1alpha1.GPUUsageList)
	var all []v1alpha1.GPUUsage
	for _, record := range c.records {
		all = append(all, *record.Encode())
	}
	slices.SortFunc(all, func(a, b v1alpha1.GPUUsage) int { return strings.Compare(a.Name, b.Name) })
	if c.edit != nil {
		all = c.edit(all)
	}
	all = slices.DeleteFunc(all, func(u v1alpha1.GPUUsage) bool { return !o.LabelSelector.Matches(labels.Set(u.Labels)) })
	from, _ := strconv.Atoi(o.Continue)
	if list.Items = all[from:]; o.Limit > 0 && len(list.Items) > int(o.Limit) {
		list.Items, list.Continue = list.Items[:o.Limit], strconv.Itoa(from+int(o.Limit))
	}
	c.sent = append(c.sent, len(list.Items))
	return c.err
}

func (c *cluster) try(args ...string) (out, errOut string, err error) {
	streams, _, stdout, stderr := genericiooptions.NewTestIOStreams()
	env := cmdutil.NewEnv(streams)
	env.Connect = func() (client.WithWatch, error) {
		return interceptor.NewClient(nil, interceptor.Funcs{List: c.list}), nil
	}
	command := newCommand(env, func() time.Time { return now })
	env.Flags.AddFlags(command.Flags())
	command.SilenceErrors, command.SilenceUsage = true, true
	command.SetArgs(append([]string{}, args...))
	err = command.Execute()
	return stdout.String(), stderr.String(), err
}

// want checks what a command prints, with one space between the cells of a table, and some parts of its notes.
func (c *cluster) want(t *testing.T, args, want string, notes ...string) {
	t.Helper()
	out, errOut, err := c.try(strings.Fields(args)...)
	var lines []string
	for line := range strings.Lines(out) {
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	if diff := cmp.Diff(strings.TrimSpace(want), strings.Join(lines, "\n")); err != nil || diff != "" {
		t.Errorf("usage %s: %v\n%s", args, err, diff)
	}
	for _, note := range notes {
		if !strings.Contains(errOut, note) {
			t.Errorf("usage %s does not say %q, but %q", args, note, errOut)
		}
	}
}

func twoMonths() *cluster {
	c := &cluster{}
	observed := held(10)
	copy(observed[stored.ObservedGPUs:], []int64{8 * 3600e3, 0, 4 * 3600e3, 4 * 3600e5, 100 * 3600 * 1024})
	c.add("2026-11-02", "detect", "vision research", h100, "ada", observed)
	c.add("2026-11-30", "detect", "vision research", t4, "ada", held(4))
	c.add("2026-11-30", "segment", "vision research", h100, "grace", held(20))
	c.add("2026-11-03", "loose", "", t4, "", held(1))
	c.add("2026-12-01", "detect", "vision research", h100, "ada", held(100))
	return c
}

const (
	tableHeader = " GPU-HOURS TFLOP-HOURS GIB-HOURS OBSERVED MEASURED IDLE"
	csvHeader   = ",gpu_hours,tflop_hours,gib_hours,observed_gpu_hours,measured_gpu_hours,measured_tflop_hours,measured_gib_hours,idle_gpu_hours,cost,unpriced_gpu_hours"
)

func TestAReportAddsUpItsDaysByItsColumns(t *testing.T) {
	c := twoMonths()
	c.want(t, "", "NAMESPACE"+tableHeader+"\ndetect 100.00 10000.00 8000.00 0.00 - -",
		"2026-12-01 through 2026-12-15 in UTC, in all namespaces", "counted up to 2026-12-15 03:30:00 UTC")
	c.want(t, "--month November --by team,model --price H100=2.50,T4=0.25 -o csv", "team,model"+csvHeader+`
,Tesla T4,1,100,80,0,,,,,0.25,0
vision,NVIDIA H100 80GB HBM3,30,3000,2400,8,4,400,100,0,75,0
vision,Tesla T4,4,400,320,0,,,,,1,0`, "counted up to 2026-12-01 00:00:00 UTC")
	c.want(t, "--since 2026-11-03 --until 2026-12-01 --by Days --by user -n detect -o CSV", "day,user"+csvHeader+`
2026-11-30,ada,4,400,320,0,,,,,,
2026-12-01,ada,100,10000,8000,0,,,,,,`, "in namespace detect")
	c.want(t, "--since 2026-11-03 --until 2026-11-29 --by month", "MONTH"+tableHeader+"\n2026-11 1.00 100.00 80.00 0.00 - -")
	c.want(t, "--month 2025-10", "", "Found no use of GPUs for 2025-10-01 through 2025-10-31", "those before 2025-11 are gone")
	c.want(t, "--month 2026-10 -o csv", "namespace"+csvHeader)
}

func TestACostSaysWhatItLeavesOut(t *testing.T) {
	twoMonths().want(t, "--month last-month --by team --price H100=2,T40=1", "TEAM"+tableHeader+` COST
<none> 1.00 100.00 80.00 0.00 - - -
vision 34.00 3400.00 2720.00 8.00 4.00 0.00 >=60.00
TOTAL 35.00 3500.00 2800.00 8.00 4.00 0.00 >=60.00`, "leaves out their 5.00 GPU-hours: Tesla T4.", "match no model that was used: T40.")
}

func TestJSONLeavesOutWhatIsNotKnown(t *testing.T) {
	out, _, err := twoMonths().try("--month=2026-11", "-n=loose", "--by=team,model", "--price=H100=2", "-o=json")
	var got map[string]any
	if err := errors.Join(err, json.Unmarshal([]byte(out), &got)); err != nil {
		t.Fatal(err)
	}
	delete(got, "warnings")
	want := map[string]any{
		"since": "2026-11-01", "until": "2026-11-30", "countedUntil": "2026-12-01T00:00:00Z", "namespace": "loose", "unpricedModels": []any{t4},
		"items": []any{map[string]any{"team": "", "model": t4, "gpuHours": 1.0, "tflopHours": 100.0, "gibHours": 80.0, "observedGPUHours": 0.0, "unpricedGPUHours": 1.0}},
		"total": map[string]any{"gpuHours": 1.0, "tflopHours": 100.0, "gibHours": 80.0, "observedGPUHours": 0.0, "unpricedGPUHours": 1.0},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestItListsOnlyItsMonthsAndInPages(t *testing.T) {
	c := &cluster{}
	for i := range pageSize + 1 {
		for _, date := range []string{"2026-09-30", "2026-10-31", "2026-11-01", "2026-12-01"} {
			c.add(date, fmt.Sprint("n", i), "", t4, "", held(1))
		}
	}
	c.want(t, "--since 2026-10 --until 2026-11 --by model", "MODEL"+tableHeader+"\nTesla T4 402.00 40200.00 32160.00 0.00 - -")
	c.want(t, "--since 2000 --until 2026-11 --by model -n n7", "MODEL"+tableHeader+"\nTesla T4 3.00 300.00 240.00 0.00 - -")
	if diff := cmp.Diff([]int{pageSize, pageSize, 2, 4}, c.sent); diff != "" {
		t.Error(diff)
	}
}

func TestDamagedRecordsAreReportedAndStopNothing(t *testing.T) {
	c := twoMonths()
	c.edit = func(all []v1alpha1.GPUUsage) []v1alpha1.GPUUsage {
		kept, misnamed := all[2].DeepCopy(), all[2].DeepCopy()
		kept.Labels[v1alpha1.LabelDamaged], misnamed.Name = "true", "stray"
		all[0].Spec.Series[0].Days = "2 \x1b[2J"
		return append(all, *kept, *misnamed)
	}
	c.want(t, "--month 2026-11 -o csv", "namespace"+csvHeader+"\ndetect,4,400,320,0,,,,,,\nloose,1,100,80,0,,,,,,\nsegment,20,2000,1600,0,,,,,,",
		"GPUUsage detect.2026-11 is damaged", `\x1b[2J`, "What can be read of it is counted", "GPUUsage loose.2026-11 is the copy of a damaged record", "GPUUsage stray is damaged")
}

func TestErrorsSayWhatToDo(t *testing.T) {
	for args, want := range map[string]string{
		"--since 03/04/2026":              "is ambiguous, since countries order the day and the month differently; write a day such as 2026-11-03",
		"--month=":                        "cannot be read; write a month such as 2026-11",
		"--month yesterday":               "is 2026-12-14, and not a month",
		"--month Nov 2026":                "quote a date that has spaces",
		"--month 2027-01":                 "is in the future",
		"--month Nov --until today":       "--month cannot go with",
		"--since today --until yesterday": "which is after --until, 2026-12-14",
		"--by pod":                        `cannot group by "pod"; choose from`,
		"--by team,teams":                 "names team twice",
		"--by ,":                          "--by is empty",
		"--price H100=2,50":               `"50" is not MODEL=PRICE; write the price of a GPU-hour with a decimal point`,
		"--price H100=-1":                 "is not MODEL=PRICE",
		"--price H100=1 --price h100=2":   "twice",
		"--price=":                        "--price is empty",
		"-o yaml":                         "is not one of table, csv, json",
		"-n a,b":                          "is not the name of a namespace",
	} {
		c := &cluster{}
		if _, _, err := c.try(strings.Fields(args)...); err == nil || !strings.Contains(err.Error(), want) || len(c.sent) > 0 {
			t.Errorf("usage %s: got %v after %d lists, want %q", args, err, len(c.sent), want)
		}
	}
	for cause, want := range map[error]error{
		apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no")): ErrForbidden,
		apierrors.NewNotFound(schema.GroupResource{}, ""):                    ErrUnserved,
		&meta.NoKindMatchError{}:                                             ErrUnserved,
	} {
		if out, _, err := (&cluster{err: cause}).try("-o=csv"); !errors.Is(err, want) || out != "" {
			t.Errorf("%v: got %q, %v", cause, out, err)
		}
	}
}

func FuzzParseColumns(f *testing.F) {
	f.Add("team, Models ns")
	f.Fuzz(func(t *testing.T, text string) {
		columns, err := parseColumns(text)
		if err != nil {
			return
		}
		if again, err := parseColumns(strings.Trim(fmt.Sprint(columns), "[]")); err != nil || !slices.Equal(columns, again) {
			t.Fatalf("%q gives %v, which reads back as %v, %v", text, columns, again, err)
		}
	})
}

func FuzzAUsersTextStaysText(f *testing.F) {
	for _, user := range []string{"=1+1", " @SUM(A1)", "\t-2", "+1", "a;=1", `a,"b"`, "two\r\nlines", "\x1b[2J", "\u009b2J", "\u202eadmin", "\U000e0001", "zoë"} {
		f.Add(user)
	}
	f.Fuzz(func(t *testing.T, user string) {
		c := &cluster{}
		c.add("2026-12-01", "a", "", user, user, held(1))
		printed := map[string]string{}
		for _, format := range formats {
			out, errOut, err := c.try("--by=user,model", "--price=NoSuchModel=1", "-o="+format)
			if printed[format] = out; err != nil || strings.ContainsFunc(out+errOut, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
				t.Fatalf("-o %s prints %q and %q: %v", format, out, errOut, err)
			}
		}
		rows, err := csv.NewReader(strings.NewReader(printed[formatCSV])).ReadAll()
		if err != nil || len(rows) != 2 || rows[1][2] != "1" || strings.Count(printed[formatTable], "\n") != 2 {
			t.Fatalf("the CSV is %q (%v), and the table %q", rows, err, printed[formatTable])
		}
		for cell := range strings.SplitSeq(rows[1][0], ";") {
			if strings.IndexAny(strings.TrimSpace(cell), "=+-@") == 0 {
				t.Fatalf("a spreadsheet would compute %q", rows[1][0])
			}
		}
		var parsed struct{ Items []struct{ User string } }
		if err := json.Unmarshal([]byte(printed[formatJSON]), &parsed); err != nil || parsed.Items[0].User != string([]rune(user)) {
			t.Fatalf("the JSON is %s: %v", printed[formatJSON], err)
		}
	})
}
