package workload

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
)

// evictedExitCodes are those of a container that SIGKILL or SIGTERM has ended.
var evictedExitCodes = []int32{137, 143}

// MayFailOnEviction reports whether FailJob may be the action of the first rule that matches an evicted pod, whose exit code is not
// known beforehand. That is the one action which the Job controller also applies to a pod without its finalizer.
func MayFailOnEviction(policy *batchv1.PodFailurePolicy) bool {
	if policy == nil {
		return false
	}
	for _, rule := range policy.Rules {
		failsJob := rule.Action == batchv1.PodFailurePolicyActionFailJob
		if slices.ContainsFunc(rule.OnPodConditions, isDisruption) {
			return failsJob
		}
		if failsJob && mayMatchEviction(rule.OnExitCodes) {
			return true
		}
	}
	return false
}

func isDisruption(pattern batchv1.PodFailurePolicyOnPodConditionsPattern) bool {
	return pattern.Type == corev1.DisruptionTarget && pattern.Status == corev1.ConditionTrue
}

func mayMatchEviction(codes *batchv1.PodFailurePolicyOnExitCodesRequirement) bool {
	return codes != nil && slices.ContainsFunc(evictedExitCodes, func(code int32) bool {
		return slices.Contains(codes.Values, code) == (codes.Operator == batchv1.PodFailurePolicyOnExitCodesOpIn)
	})
}
