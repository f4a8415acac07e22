// Package life holds the rules of the node's life.
package life
