package gpu

// IdleBelowPercent is the part of its requested TFlops under which a pod is idle.
const IdleBelowPercent = 5

// Idle reports whether measured TFlops are next to nothing of those requested. Whoever requests none is idle while it computes nothing.
func Idle(measured, requested int64) bool {
	return measured == 0 || measured > 0 && Scale(measured, 100, requested) < IdleBelowPercent
}
