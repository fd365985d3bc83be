package webhook

import (
	"context"
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"
	"gomodules.xyz/jsonpatch/v2"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

func TestOnlyANewPodWithoutANameTakesARefusedPodsName(t *testing.T) {
	rewritten := admission.Patched("", jsonpatch.NewOperation("add", "/spec/schedulerName", "quotient"))
	for name, c := range map[string]struct {
		metadata string
		dryRun   bool
		mutated  admission.Response
		named    bool
	}{
		"a generated name":           {`{"generateName":"web-"}`, false, rewritten, true},
		"no pod was refused":         {`{"generateName":"other-"}`, false, rewritten, false},
		"a name of its own":          {`{"generateName":"web-","name":"web-0"}`, false, rewritten, false},
		"a dry run":                  {`{"generateName":"web-"}`, true, rewritten, false},
		"a pod that is left alone":   {`{"generateName":"web-"}`, false, admission.Allowed(""), false},
		"a pod that has been denied": {`{"generateName":"web-"}`, false, deny(errors.New("no")), false},
	} {
		t.Run(name, func(t *testing.T) {
			var request admission.Request
			request.Object.Raw, request.DryRun = []byte(`{"metadata":`+c.metadata+`}`), &c.dryRun
			got := withRetryNames(func(context.Context, admission.Request) admission.Response { return c.mutated },
				func(_ context.Context, _, prefix string) string {
					return map[string]string{"web-": "web-bcdfg"}[prefix]
				})(t.Context(), request)
			want := c.mutated.Patches
			if c.named {
				want = []jsonpatch.Operation{want[0], jsonpatch.NewOperation("add", "/metadata/name", "web-bcdfg")}
			}
			if diff := cmp.Diff(want, got.Patches); diff != "" {
				t.Errorf("patches (-want +got):\n%s", diff)
			}
		})
	}
}

func TestOnlyClientsWithoutAQueueOfTheirOwnAreToldWhenToRetry(t *testing.T) {
	passing, final := unavailable(errors.New("not counted yet")), errors.New("exceeded")
	for _, c := range []struct {
		user         string
		err          error
		dryRun, told bool
	}{
		{user: "alice", err: passing, told: true},
		{user: "system:serviceaccount:team-a:ci", err: passing, told: true},
		{user: "alice", err: final},
		{user: "alice", err: passing, dryRun: true},
		{user: "system:kube-controller-manager", err: passing},
		{user: "system:serviceaccount:kube-system:replicaset-controller", err: passing},
		{user: "system:serviceaccount:quotient-system:quotient-controller", err: passing},
	} {
		var request admission.Request
		request.UserInfo.Username, request.DryRun = c.user, &c.dryRun
		details := adviseRetry(request, "quotient-system", deny(c.err)).Result.Details
		if told := details != nil && details.RetryAfterSeconds > 0; told != c.told {
			t.Errorf("%+v: got the details %v", c, details)
		}
	}
}
