// Package grouptest holds tests of whole broker groups as their users meet them: real brokers and NameServers on
// loopback, reached through the SDK and the wire protocol, with a proxy on every link between replicas.
package grouptest
