package life

import "github.com/drainhold/drainhold/drain"

// The codes of events. docs/events.md explains them.
const (
	codeBlockWait         = "block_wait"
	codeCarriedOn         = "carried_on"
	codeClear             = "clear"
	codeCloudIneligible   = "cloud_ineligible"
	codeCloudNotice       = "cloud_notice"
	codeCloudNoticeOver   = "cloud_notice_over"
	codeCloudNotTold      = "cloud_not_told"
	codeCloudOverruled    = "cloud_overruled"
	codeCloudTold         = "cloud_told"
	codeDrainEnded        = "drain_ended"
	codeInService         = "in_service"
	codeNewNode           = "new_node"
	codeNodeForgotten     = "node_forgotten"
	codeNotClear          = "not_clear"
	codeOrderFailed       = "order_failed"
	codeQuorumWait        = "quorum_wait"
	codeReboot            = "reboot"
	codeRecheck           = "recheck"
	codeReturned          = "returned"
	codeRollPaused        = "roll_paused"
	codeShutdownCancelled = "shutdown_cancelled"
	codeTermsRestored     = "terms_restored"
	codeShutdownNotClear  = "shutdown_not_clear"
	codeShutdownNotHeld   = "shutdown_not_held"
	codeSlotKept          = "slot_kept"
	codeSlotReleased      = "slot_released"
	codeSlotTaken         = "slot_taken"
	codeSlotWait          = "slot_wait"
	codeStayedBack        = "stayed_back"
	codeStayedMissing     = "stayed_missing"
	codeStaysOut          = "stays_out"
	codeStepDone          = "step_done"
	codeStepFailed        = "step_failed"
	codeStepPutOff        = "step_put_off"
	codeStepStarted       = "step_started"
	codeSystemJobReplaced = "system_job_replaced"
	codeSystemJobsBack    = "system_jobs_back"
	codeSystemJobsMissing = "system_jobs_missing"
	codeTurnGivenUp       = "turn_given_up"
)

func notice(code, message string) drain.Event {
	return drain.Event{Kind: drain.KindNotice, Code: code, Message: message}
}

func warning(code, message string) drain.Event {
	return drain.Event{Kind: drain.KindWarning, Code: code, Message: message}
}
