package rig

import (
	"context"
	"net/netip"
	"reflect"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Patience only ends a wait that has failed. How fast things happen is the benchmark's question.
var Patience = 90 * time.Second

const pollEvery = 100 * time.Millisecond

func poll(done func() bool) error {
	return wait.PollUntilContextTimeout(context.Background(), pollEvery, Patience, true, func(context.Context) (bool, error) { return done(), nil })
}

// Await waits until done, and else stops the test.
func Await(t T, what string, done func() bool) {
	t.Helper()
	if poll(done) != nil {
		t.Fatalf("gave up waiting for %s", what)
	}
}

// AwaitEqual waits until get returns want, and else stops the test with the difference.
func AwaitEqual[V any](t T, what string, get func() V, want V) {
	t.Helper()
	var diff string
	if poll(func() bool { diff = Diff(want, get()); return diff == "" }) != nil {
		t.Fatalf("gave up waiting for %s (-want +got):\n%s", what, diff)
	}
}

// Equal fails the test if the values differ.
func Equal[V any](t T, what string, got, want V) {
	t.Helper()
	if diff := Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// Diff compares values, taking nil and empty as equal.
func Diff(want, got any) string {
	return cmp.Diff(want, got, cmpopts.EquateEmpty(), cmp.Exporter(func(reflect.Type) bool { return true }),
		cmp.Transformer("addr", netip.Addr.String),
		cmp.Transformer("prefix", netip.Prefix.String))
}
