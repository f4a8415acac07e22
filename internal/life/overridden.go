package life

// giveTermsBack undoes what a shutdown or a notice has done to someone else's drain, once neither
// is left. The shorter deadline would stop work for nothing.
func (m *Machine) giveTermsBack() {
	g := &m.givingBack
	node, _ := m.rules.Node()
	if m.record == nil || m.record.Boot != m.boot || m.ShuttingDown() || m.drainsForNotice() || m.resuming() {
		*g = asker{}
		return
	}
	if _, owed := m.record.State.OwedOrder(m.now.At, node); !owed && g.call == nil {
		return
	}
	// The request would start a drain if that one has ended, so only a new read may lead to it.
	result, ok := m.ask(g, Action{Verb: ReadNode})
	if !ok {
		return
	}
	if order, owed := m.record.State.OwedOrder(m.now.At, result.Node); owed && result.Err == nil {
		m.ask(g, Action{Verb: AmendDrain, Order: order})
	} else if result.Action.Verb == AmendDrain && result.Err == nil {
		m.Say(notice(codeTermsRestored, "the drain that was under way has its owner's terms again"))
	}
	m.pause(g, noticeRetry)
}
