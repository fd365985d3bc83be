package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion names this API.
var GroupVersion = schema.GroupVersion{Group: "quotient.dev", Version: "v1alpha1"}

// AddToScheme registers this API's types.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion,
		&GPUResourceQuota{}, &GPUResourceQuotaList{},
		&GPUTeam{}, &GPUTeamList{},
		&GPUUsage{}, &GPUUsageList{},
		&GPULedger{}, &GPULedgerList{},
		&GPUNode{}, &GPUNodeList{},
	)
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
