//go:build slow

package drain_test

func init() { seedScale = 50 }
