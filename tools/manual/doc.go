// Package manual holds README.md and docs/ to the product: their links lead somewhere, their Go code runs, and the
// README's commands install it.
package manual
