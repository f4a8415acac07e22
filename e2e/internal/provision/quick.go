//go:build !slow

package provision

// Slow is set under `make test-all`.
const Slow = false
