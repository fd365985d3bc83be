package metrics

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	authentication "k8s.io/client-go/kubernetes/typed/authentication/v1"
	authorization "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

const (
	// The API server's verdict on a token is cached for this long.
	allowedFor, refusedFor = time.Minute, 10 * time.Second
	// maxVerdicts is the size of that cache.
	maxVerdicts = 256
	// maxTokenBytes is several times the largest token that a cluster issues. A longer one is not sent to the API server.
	maxTokenBytes = 64 << 10
	// reviewTimeout leaves time to answer with a reason before Prometheus gives up.
	reviewTimeout = 8 * time.Second
	// reviewsPerSecond keeps requests with made-up tokens from loading the API server.
	reviewsPerSecond = 20
)

// guard passes on the requests whose bearer token the cluster allows to get /metrics.
//
// It makes the same two reviews as controller-runtime's filters.WithAuthenticationAndAuthorization. That filter answers 500
// instead of 401 to an expired token, and links the API server's libraries, which every node's agent would hold in memory.
type guard struct {
	tokens authentication.TokenReviewInterface
	access authorization.SubjectAccessReviewInterface
	// verdicts caches verdicts by the hash of their token.
	verdicts *cache.LRUExpireCache
	next     http.Handler
}

type verdict struct {
	status  int
	message string
}

func newGuard(cluster *rest.Config, next http.Handler) (*guard, error) {
	config := rest.CopyConfig(cluster)
	config.QPS, config.Burst = reviewsPerSecond, reviewsPerSecond
	tokens, err := authentication.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	access, err := authorization.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &guard{tokens.TokenReviews(), access.SubjectAccessReviews(), cache.NewLRUExpireCache(maxVerdicts), next}, nil
}

func (g *guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	v := g.decide(r)
	if v.status == http.StatusOK {
		g.next.ServeHTTP(w, r)
		return
	}
	if v.status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	http.Error(w, v.message, v.status)
}

func (g *guard) decide(r *http.Request) verdict {
	words := strings.Fields(r.Header.Get("Authorization"))
	if len(words) != 2 || !strings.EqualFold(words[0], "Bearer") {
		return verdict{http.StatusUnauthorized, `the request has no token; send one that the cluster accepts, as "Authorization: Bearer TOKEN"`}
	}
	token := words[1]
	if len(token) > maxTokenBytes {
		return verdict{http.StatusUnauthorized, fmt.Sprintf("the token is longer than %d KiB, so the cluster did not issue it", maxTokenBytes>>10)}
	}
	key := sha256.Sum256([]byte(token))
	if known, ok := g.verdicts.Get(key); ok {
		return known.(verdict)
	}
	v, err := g.review(r.Context(), token)
	switch {
	case err != nil: // The caller may be anyone, so only the log has the cause.
		log.FromContext(r.Context()).Error(err, "Could not review a request for metrics; this takes the rights to create tokenreviews and subjectaccessreviews")
		return verdict{http.StatusServiceUnavailable, "the API server could not be asked about the token; try again, and see this component's log"}
	case v.status == http.StatusOK:
		g.verdicts.Add(key, v, allowedFor)
	default:
		g.verdicts.Add(key, v, refusedFor)
	}
	return v
}

func (g *guard) review(ctx context.Context, token string) (verdict, error) {
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	who, err := g.tokens.Create(ctx, &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}, metav1.CreateOptions{})
	if err != nil {
		return verdict{}, err
	}
	if !who.Status.Authenticated {
		return verdict{http.StatusUnauthorized, "the cluster does not accept the token; it may have expired"}, nil
	}
	user := who.Status.User
	asked := authorizationv1.SubjectAccessReviewSpec{
		User: user.Username, UID: user.UID, Groups: user.Groups, Extra: map[string]authorizationv1.ExtraValue{},
		NonResourceAttributes: &authorizationv1.NonResourceAttributes{Path: path, Verb: "get"},
	}
	for key, values := range user.Extra {
		asked.Extra[key] = authorizationv1.ExtraValue(values)
	}
	may, err := g.access.Create(ctx, &authorizationv1.SubjectAccessReview{Spec: asked}, metav1.CreateOptions{})
	if err != nil {
		return verdict{}, err
	}
	if !may.Status.Allowed {
		return verdict{http.StatusForbidden, fmt.Sprintf("%q may not get %s; give it a ClusterRoleBinding to quotient-metrics-reader", user.Username, path)}, nil
	}
	return verdict{status: http.StatusOK}, nil
}
