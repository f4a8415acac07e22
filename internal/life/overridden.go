package life

// giveTermsBack undoes what a shutdown or a notice has done to someone else's drain, once neither
// is left. The shorter deadline would stop work for nothing.
func (m *Machine) giveTermsBack() {
	g := &m.givingBack
	node, _ := m.rules.Node()
	if m.record == nil || m.record.Boot != m.boot || m.ShuttingDown() || m.drainsForNotice() || m.resuming() || m.Phase() == Returning {
		*g = asker{}
		return
	}
	_, stillOwed := m.record.State.OwedOrder(m.now.At, node)
	if !stillOwed && g.call == nil {
		return
	}
	// The request would start a drain if that one has ended, so a new read and the watch must agree.
	result, ok := m.ask(g, Action{Verb: ReadNode})
	if !ok {
		return
	}
	if order, owed := m.record.State.OwedOrder(m.now.At, result.Node); owed && stillOwed && result.Err == nil {
		m.ask(g, Action{Verb: AmendDrain, Order: order})
	} else if result.Action.Verb == AmendDrain && result.Err == nil {
		m.Say(notice(codeTermsRestored, "the drain that was under way has its owner's terms again"))
	}
	m.pause(g, noticeRetry)
}
