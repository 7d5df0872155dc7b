package remoting

// A Challenge is one side's random share of what the proofs are about.
type Challenge struct{ Nonce []byte }

// Proofs show which secrets a broker knows, and do not reveal them.
type Proofs struct{ MACs [][]byte }

// A Proof shows that the NameServer knows one of them too.
type Proof struct{ MAC []byte }
