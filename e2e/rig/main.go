package rig

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
)

// Script is the [T] of a program that is not a test.
type Script struct {
	failed atomic.Bool

	mu       sync.Mutex
	cleanups []func()
}

// Main runs body, cleans up even after an interrupt, and exits.
func Main(body func(*Script)) {
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	s := &Script{}
	select {
	case <-inGoroutine(func() { body(s) }):
	case <-interrupted.Done():
	}
	s.unwind(0)
	stop()
	if s.failed.Load() {
		os.Exit(1)
	}
}

// Scope runs body, and then the clean-ups that it registered.
func (s *Script) Scope(body func()) {
	s.mu.Lock()
	depth := len(s.cleanups)
	s.mu.Unlock()
	body()
	s.unwind(depth)
}

func (s *Script) unwind(depth int) {
	for {
		s.mu.Lock()
		last := len(s.cleanups) - 1
		if last < depth {
			s.mu.Unlock()
			return
		}
		cleanup := s.cleanups[last]
		s.cleanups = s.cleanups[:last]
		s.mu.Unlock()
		<-inGoroutine(cleanup)
	}
}

// inGoroutine gives f a goroutine of its own, which Fatalf may end.
func inGoroutine(f func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	return done
}

// Helper implements T.
func (*Script) Helper() {}

// Errorf implements T.
func (s *Script) Errorf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
	s.failed.Store(true)
}

// Fatalf implements T.
func (s *Script) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}

// Cleanup implements T.
func (s *Script) Cleanup(cleanup func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, cleanup)
}

// TempDir implements T.
func (s *Script) TempDir() string {
	dir, err := os.MkdirTemp("", "causeway-")
	Must(s, err)
	s.Cleanup(func() { Must(s, os.RemoveAll(dir)) })
	return dir
}
