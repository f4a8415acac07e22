package drain

import (
	"maps"
	"slices"
)

// stockMessages are drainhold's own, which give way to an operator's and never outlast their cause.
var stockMessages = []string{"", "drainhold: the host is shutting down", "drainhold reboot", "drainhold: the cloud has given notice"}

// keeping adds an earlier message and metadata, where the request has none of its own.
func (q Request) keeping(message string, meta map[string]string) Request {
	if slices.Contains(stockMessages, q.Message) && !slices.Contains(stockMessages, message) {
		q.Message = message
	}
	if len(meta) > 0 {
		own := q.Meta
		q.Meta = maps.Clone(meta)
		maps.Copy(q.Meta, own)
	}
	return q
}

// and returns the terms that do at least what both requests ask, the later one's times first.
func (q Request) and(later Request) Request {
	both := q
	if later.policy().binding || (later.timed() && !q.policy().binding) {
		both = later
	}
	words := later.keeping(q.Message, q.Meta)
	both.Message, both.Meta, both.Follows, both.Monitor = words.Message, words.Meta, q.Follows, false
	// The node returns only if no request wants it out for longer.
	both.ResumeAfterBoot = q.ResumeAfterBoot && (later.ResumeAfterBoot || later.Shutdown)
	both.WaitReplacements = q.WaitReplacements || later.WaitReplacements
	both.FollowsFence, both.Reboot = q.FollowsFence, q.Reboot && (later.Reboot || later.Shutdown)
	both.AllowDowntime = both.Reboot && q.AllowDowntime
	both.IgnoreSystem = q.IgnoreSystem && later.IgnoreSystem
	return both
}

// join makes two requests one drain.
func (r *run) join(request Request) {
	old := r.Request
	if request.Monitor || (old.Shutdown && request.Shutdown && !request.CloudLimit && !request.Empty) {
		return
	}
	r.Request = old.and(request)
	switch {
	case old.policy().binding && request.policy().binding:
		// The later one has weighed the shutdown and every notice.
		r.replan("the host's time has changed; the drain goes on within what is left")
	case old.policy().binding:
		// The request's own times apply if the shutdown or the notice is called off.
		before := request
		if r.Before != nil {
			before = r.Before.and(request)
		}
		r.Before = &before
		r.hurryFor(request)
	case request.Notice:
		r.Before = &old
		r.replan("the cloud has given notice; the drain goes on within the time that it leaves")
	case request.policy().binding:
		r.Before = &old
		r.replan("the host is shutting down; the drain goes on within the shutdown's timeout")
	case r.owner().adopted():
		if r.Request.IgnoreSystem = old.IgnoreSystem; !r.Request.sameTimes(old) {
			r.replan("a new request joined; the drain keeps its owner's deadline, and only -timeout is applied")
		}
	case !r.Request.sameTimes(old):
		r.replan("a new request changed the drain's terms")
	}
	if request.IgnoreSystem && !r.Request.IgnoreSystem {
		r.emit(Event{Kind: KindWarning, Code: codeFlagsUnused, Message: "-ignore-system is not applied: the drain under way includes system jobs"})
	}
	if request.ResumeAfterBoot && !request.Notice && !r.Request.ResumeAfterBoot {
		r.emit(Event{Kind: KindWarning, Code: codeFlagsUnused, Message: "-resume-after-boot is not applied: the drain under way keeps the node out until drainhold resume"})
	} else if old.ResumeAfterBoot && !r.Request.ResumeAfterBoot {
		r.emit(Event{Kind: KindNotice, Code: codeJoined, Message: "a new request joined; the node now stays out of service until drainhold resume"})
	}
	r.Reorder = r.Reorder || (r.owner() == ours && !r.Sparing && r.contact() != untold && r.ordered.words != r.wants().words)
	r.confirmedAt, r.proof = 0, proof{}
}

// hurryFor lets an operator bring a notice's deadline forward, which may be an hour away.
func (r *run) hurryFor(request Request) {
	left := r.From.Add(r.Request.Timeout).Sub(r.now)
	if r.Request.Notice && left > 0 && (request.Force || request.Deadline > 0) && r.Planned && r.now.Add(request.Deadline) < r.ForceAt {
		r.Request.Timeout, r.Request.Deadline, r.Request.Force = left, request.Deadline, request.Force
		r.replan("a new request brought the deadline forward")
	}
}

// replan counts the drain's time from now.
func (r *run) replan(why string) {
	r.From, r.Planned, r.EndsAt = r.now, false, r.provisionalEnd(r.Request)
	r.emit(Event{Kind: KindNotice, Code: codeJoined, Message: why})
}
