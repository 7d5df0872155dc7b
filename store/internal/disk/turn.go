package disk

// A Turn is a lock that is held across a sync. Unlike a mutex, waiting for it lets a testing/synctest clock advance.
type Turn chan struct{}

// NewTurn returns a Turn that nobody holds.
func NewTurn() Turn { return make(Turn, 1) }

// Take waits for the turn.
func (t Turn) Take() { t <- struct{}{} }

// Pass gives the turn up.
func (t Turn) Pass() { <-t }
