package store_test

import "flag"

// Every run of a property test tries the same cases, unless -rapid.seed asks for others; 0 picks them at random.
func init() { _ = flag.Set("rapid.seed", "1") }
