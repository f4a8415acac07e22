// Package e2e holds the scenarios that run drainhold against real programs. The lab that they run
// in is described in docs/testing.md, and needs no TestMain.
package e2e
