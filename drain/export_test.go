package drain

// Size is the number of entries that the machine holds outside a drain.
func (m *Machine) Size() int { return len(m.allocs) + len(m.retired) + len(m.calls) }

// Retired counts the allocations that no rule looks at.
func (m *Machine) Retired() int { return len(m.retired) }
