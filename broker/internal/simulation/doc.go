// Package simulation holds tests that run a whole Raft group on one goroutine: the real stores, replicas and
// sequencers, with a simulated clock, network and power supply. All chance comes from one seed, Raft's own
// included, so a failure repeats exactly:
//
//	go test ./broker/internal/simulation -run TestAGroupKeeps -seed 17 -narrate
//
// On the same group, rapid holds the sequencer, the rules and the state against a model. To try new histories:
//
//	go test ./broker/internal/simulation -run TestTheSequencer -rapid.seed 0 -rapid.checks 1000
package simulation
