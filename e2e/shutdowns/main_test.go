// Package shutdowns holds the scenarios that shut a booted guest down and boot it again.
package shutdowns
