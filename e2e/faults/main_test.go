// Package faults breaks each program in each stage of a drain, and has an
// independent observer check every verdict.
package faults
