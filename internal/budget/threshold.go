package budget

import "quotient.dev/quotient/internal/gpu"

// defaultAlertThreshold is the schema's default, for quotas that did not come from an API server.
const defaultAlertThreshold = 95

// ThresholdPercent returns the share of a cap at which the alert is raised.
func (c Calculator) ThresholdPercent() int64 {
	if percent, ok := number(c.quota.Spec.Total.AlertThresholdPercent); ok {
		return percent
	}
	return defaultAlertThreshold
}

// AlertsAt returns the least use that raises the alert for a cap of this value. No use raises none, even under a cap of 0.
func (c Calculator) AlertsAt(allowed int64) int64 {
	return max(allowed-gpu.Scale(allowed, max(100-c.ThresholdPercent(), 0), 100), 1)
}

// Alerts reports whether use has reached the threshold of one cap.
func (c Calculator) Alerts(limit Cap, used gpu.Usage) bool {
	allowed, capped := c.Allowed(limit)
	return capped && c.Used(limit, used) >= c.AlertsAt(allowed)
}

// AlertsOnHours reports whether a budget in hours has reached the threshold.
func (c Calculator) AlertsOnHours(h Hours) bool { return h.Used >= c.AlertsAt(h.Allowed) }
