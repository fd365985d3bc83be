package manager

import (
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// RefusedOutright reports whether the API server has answered that it did not carry a request out.
// After any other error the request may still have taken effect.
func RefusedOutright(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && status.Status().Code/100 == 4 && status.Status().Code != http.StatusRequestTimeout
}
