package control

import (
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drainhold/drainhold/drain"
	agentv1 "github.com/drainhold/drainhold/proto/drainhold/agent/v1"
)

func termsToWire(q drain.Request) *agentv1.DrainTerms {
	return &agentv1.DrainTerms{
		Deadline: durationpb.New(q.Deadline), Timeout: durationpb.New(q.Timeout), Force: q.Force, NoDeadline: q.NoDeadline,
		IgnoreSystem: q.IgnoreSystem, WaitReplacements: q.WaitReplacements, ResumeAfterBoot: q.ResumeAfterBoot,
		Monitor: q.Monitor, Message: q.Message, Meta: q.Meta, Shutdown: q.Shutdown,
	}
}

func termsFromWire(t *agentv1.DrainTerms) drain.Request {
	return drain.Request{
		Deadline: max(0, t.GetDeadline().AsDuration()), Timeout: max(0, t.GetTimeout().AsDuration()),
		Force: t.GetForce(), NoDeadline: t.GetNoDeadline(),
		IgnoreSystem: t.GetIgnoreSystem(), WaitReplacements: t.GetWaitReplacements(), ResumeAfterBoot: t.GetResumeAfterBoot(),
		Monitor: t.GetMonitor(), Message: t.GetMessage(), Meta: t.GetMeta(), Shutdown: t.GetShutdown(),
	}
}
