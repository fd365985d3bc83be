package integration

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/usage"
)

// fullMonth returns a record in which three users each hold a GPU all month, with every amount measured.
func fullMonth(namespace, team string, month time.Time) *v1alpha1.GPUUsage {
	record := usage.NewRecord(namespace, month)
	record.CountedUntil = month.AddDate(0, 1, 0)
	for day := month; day.Before(record.CountedUntil); day = day.Add(usage.Day) {
		for i, model := range []string{"NVIDIA H100 80GB HBM3", "NVIDIA H100 80GB HBM3", "Tesla T4"} {
			amounts := usage.Amounts{1000, 989000, 81559, 1000, 250, 500, 494500, 40000}
			for m := range amounts {
				amounts[m] *= 24 * 3600
			}
			record.Add(usage.NewKey([]string{team, "all"}, model, fmt.Sprint("=user-", i)), day, amounts)
		}
	}
	return record.Encode()
}

func TestUsageReportsTheStoredRecordsToThoseWhoMayReadThem(t *testing.T) {
	t.Parallel()
	tm := newBareTeam(t)
	month := usage.MonthOf(time.Now()).AddDate(0, -3, 0)
	damaged := fullMonth(tm.name, "vision", month.AddDate(0, -1, 0))
	damaged.Name += ".copy"
	damaged.Labels[v1alpha1.LabelDamaged] = "true"
	for _, record := range []*v1alpha1.GPUUsage{fullMonth(tm.name, "vision", month), fullMonth(tm.name+"-2", "vision", month), damaged} {
		must(t, admin.Create(tm.ctx, record))
	}
	report := []string{"usage", "--since", damaged.Spec.Month, "--until", month.Format("2 Jan 2006"), "--by", "team,user", "--price", "H100=2.50", "-o", "csv", "--as", tm.name}
	if out, err := tm.tryPlugin(report...); err == nil || contains(out, "you may not list GPUUsages", "quotient-usage-viewer") != nil {
		t.Errorf("a tenant gets %v: %s", err, out)
	}

	must(t, admin.Create(tm.ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: tm.name},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "quotient-usage-viewer"}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: tm.name}},
	}))
	eventually(t, func() error {
		out, err := tm.tryPlugin(report...)
		return errors.Join(err, contains(out,
			"team,user,gpu_hours,", "\nvision,'=user-0,24,23736,1911.539062,24,12,11868,937.5,6,60,0\n", "\nvision,'=user-2,24,23736,1911.539062,24,12,11868,937.5,6,,24\n",
			damaged.Name+" is the copy of a damaged record", "no price, so the cost leaves out their 24.00 GPU-hours: Tesla T4"))
	})
}

// BenchmarkAYearsUsageReport runs the plugin on the records of 1,000 namespaces for 12 months.
func BenchmarkAYearsUsageReport(b *testing.B) {
	const namespaces, months, teams = 1000, 12, 100
	end := usage.MonthOf(time.Now())
	start := end.AddDate(0, -months, 0)
	config := cluster.Config()
	config.QPS = -1
	writer, err := client.New(config, client.Options{Scheme: scheme})
	if err != nil {
		b.Fatal(err)
	}
	err = errors.Join(concurrently(8, namespaces*months, func(i int) error {
		record := fullMonth(fmt.Sprint("bench-", i%namespaces), fmt.Sprint("team-", i%teams), start.AddDate(0, i/namespaces, 0))
		return client.IgnoreAlreadyExists(writer.Create(context.Background(), record))
	})...)
	if err != nil {
		b.Fatal(err)
	}
	want := fmt.Sprint(end.Sub(start).Hours() * 2 * namespaces / teams)

	for b.Loop() {
		plugin := exec.CommandContext(b.Context(), filepath.Join(binDir, "kubectl-quotient"), "usage", "--kubeconfig", cluster.Kubeconfig(),
			"--since", start.Format(usage.MonthLayout), "--until", "last-month", "--by", "team,model", "--price", "H100=2.50,T4=0.35", "-o", "csv")
		out, err := plugin.Output()
		if err != nil {
			b.Fatal(err)
		}
		if got := strings.Count(string(out), ",NVIDIA H100 80GB HBM3,"+want+","); got != teams {
			b.Fatalf("want %d teams with %s hours of H100s, got %d: %.500s", teams, want, got, out)
		}
		b.ReportMetric((plugin.ProcessState.UserTime() + plugin.ProcessState.SystemTime()).Seconds(), "plugin-cpu-s")
		b.ReportMetric(float64(plugin.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)/1024, "plugin-MiB")
	}
}
