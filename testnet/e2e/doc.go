// Package e2e tests whole networks: real processes that are killed and frozen, network namespaces
// with NATs, and many hosts on virtual time. It has no code of its own.
//
// The tests log how long each recovery took. They fail only on far longer waits, so that a busy machine
// cannot fail them; set PEERGRID_STRICT=1 to hold them to the documented times. With PEERGRID_RACE=1
// the nodes are built with the race detector.
package e2e
