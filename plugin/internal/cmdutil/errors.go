package cmdutil

import (
	"errors"
	"fmt"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
)

// ErrReported ends a command with a non-zero status once it has said why itself.
var ErrReported = errors.New("already reported")

// Line returns an error as one line, with a remedy where it is the cluster's: unreachable, without Quotient's CRDs, or forbidding.
func Line(err error) string {
	text := err.Error()
	switch unreachable, isUnreachable := errors.AsType[*url.Error](err); {
	case isUnreachable:
		where := unreachable.URL
		if parsed, err := url.Parse(where); err == nil {
			where = parsed.Scheme + "://" + parsed.Host
		}
		text = fmt.Sprintf("the cluster at %s cannot be reached: %v; check that it runs, and your --kubeconfig and --context", where, unreachable.Err)
	case meta.IsNoMatchError(err):
		text = "the cluster lacks Quotient's CRDs; install Quotient, or check your --context"
	case apierrors.IsUnauthorized(err):
		text = "the cluster does not accept your credentials; log in again"
	case apierrors.IsForbidden(err):
		text += "; ask an admin for that right"
	}
	return Text(text)
}
