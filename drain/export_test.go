package drain

// Size is the number of entries that the machine holds outside a drain.
func (m *Machine) Size() int { return len(m.allocs) + len(m.calls) }
