// Package witnesses holds each witness to its contract, and proves it through `drainhold drain`.
package witnesses
