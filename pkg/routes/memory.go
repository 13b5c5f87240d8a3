package routes

import (
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// deletionsBeforeGivingUp ends a fight with another writer. Each round of it
	// breaks that writer's traffic, and it will not end by itself.
	deletionsBeforeGivingUp = 3
	contestLifetime         = time.Hour
	// refusalLifetime is how soon a raised limit is noticed.
	refusalLifetime = 10 * time.Minute
)

// memory holds what writes have taught. Losing it costs a few repeated calls and nothing else.
type memory struct {
	mu       sync.Mutex
	contests map[Route]contest
	refusals map[Route]time.Time
	limit    int
	saidIPv6 bool
}

type contest struct {
	deletions int
	seenAt    time.Time
}

func (m *memory) recall(table *Table) history {
	m.mu.Lock()
	defer m.mu.Unlock()
	h := history{contested: sets.New[Route]()}
	for _, route := range table.Routes {
		if c, ok := m.contests[route]; ok {
			m.contests[route] = contest{c.deletions, time.Now()}
			if c.deletions >= deletionsBeforeGivingUp {
				h.contested.Insert(route)
			}
		}
	}
	maps.DeleteFunc(m.contests, func(_ Route, c contest) bool { return time.Since(c.seenAt) > contestLifetime })
	maps.DeleteFunc(m.refusals, func(_ Route, at time.Time) bool { return time.Since(at) > refusalLifetime })
	h.refused = sets.KeySet(m.refusals)
	if len(table.Routes) <= m.limit {
		h.limit = m.limit
	}
	return h
}

func (m *memory) removed(route Route) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.contests == nil {
		m.contests = map[Route]contest{}
	}
	m.contests[route] = contest{m.contests[route].deletions + 1, time.Now()}
}

// added clears a route's record: it is back because a Node needs it again.
func (m *memory) added(route Route) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.contests, route)
	delete(m.refusals, route)
}

// refused records a refusal, and the table's limit if that was the cause.
func (m *memory) refused(route Route, limit int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.refusals == nil {
		m.refusals = map[Route]time.Time{}
	}
	m.refusals[route] = time.Now()
	if limit > 0 {
		m.limit = limit
	}
}

func (m *memory) firstIPv6Notice() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	first := !m.saidIPv6
	m.saidIPv6 = true
	return first
}
