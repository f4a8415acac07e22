//go:build slow

package life_test

func init() { *seeds = 10_000 }
