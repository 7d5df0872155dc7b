// Package release holds the product to what its releases have promised: see docs/releases.md.
// After adding to the API, a setting, a flag or a stored field, record that:
//
//	go -C tools/interop test ./release -update
package release
