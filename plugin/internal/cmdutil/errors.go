package cmdutil

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"

	"quotient.dev/quotient/internal/reason"
)

// ErrReported ends a command with a non-zero exit status after the command has printed the cause itself.
var ErrReported = errors.New("already reported")

// deniedBy matches the words that the API server puts before the message of an admission webhook or policy.
// It has no code or field that tells such a denial from one by RBAC.
var deniedBy = regexp.MustCompile(`^.*?(admission webhook "[^"]*" denied the request|ValidatingAdmissionPolicy '.*?' denied request): `)

// Denial reads the message of an API error, an event or a condition, and returns the denial's code and its text for the user.
//
//   - A denial by one of Quotient's webhooks or policies ends in a tag. Its text is returned without the tag and the API server's prefix.
//   - A denial by any other webhook or policy is reason.OtherDenial. Its text keeps the prefix, which names who denied the request.
//   - Any other message has no code, and is returned as it is.
func Denial(message string) (reason.Code, string) {
	prefix := deniedBy.FindString(message)
	if prefix == "" {
		return "", message
	}
	code, text := reason.Read(message[len(prefix):])
	if code == "" {
		return reason.OtherDenial, message
	}
	return code, text
}

// Line returns an error as one line for a terminal, without reason tags. It adds a remedy for the errors that any command can meet.
func Line(err error) string {
	return Text(reason.Strip(describe(err)))
}

func describe(err error) string {
	if unreachable, ok := errors.AsType[*url.Error](err); ok {
		server := unreachable.URL
		if parsed, err := url.Parse(server); err == nil {
			server = parsed.Scheme + "://" + parsed.Host
		}
		return fmt.Sprintf("the cluster at %s cannot be reached: %v; check that it runs, and your --kubeconfig and --context", server, unreachable.Err)
	}
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		if code, text := Denial(status.Error()); code != "" {
			return strings.Replace(err.Error(), status.Error(), text, 1)
		}
	}
	switch {
	case meta.IsNoMatchError(err):
		return "the cluster lacks Quotient's CRDs; install Quotient, or check your --context"
	case apierrors.IsUnauthorized(err):
		return "the cluster does not accept your credentials; log in again"
	case apierrors.IsForbidden(err):
		return err.Error() + "; ask an admin for that right"
	}
	return err.Error()
}
