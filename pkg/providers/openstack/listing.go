package openstack

import (
	"context"
	"time"

	"github.com/gophercloud/gophercloud/v2/pagination"

	"github.com/causeway-ccm/causeway/internal/shared"
)

// listing is one kind of the project's resources, read once for all who need it.
type listing[T any] struct {
	sessions *sessions
	pager    func(*session) pagination.Pager
	extract  func(pagination.Page) ([]T, error)
	read     shared.Read[[]T]
}

func newListing[T any](sessions *sessions, pager func(*session) pagination.Pager, extract func(pagination.Page) ([]T, error)) *listing[T] {
	return &listing[T]{sessions: sessions, pager: pager, extract: extract}
}

// get returns the resources as they were at or after since. The slice is shared.
func (l *listing[T]) get(ctx context.Context, since time.Time) ([]T, error) {
	return l.read.Get(ctx, since, func(ctx context.Context) ([]T, error) {
		session, err := l.sessions.get(ctx)
		if err != nil {
			return nil, err
		}
		return listAll(ctx, l.pager(session), l.extract)
	})
}

// unknownAge limits the reads caused by something that a listing will never show.
const unknownAge = 30 * time.Second

// find returns the first match, or nil. It reads again only on a miss, so it suits what does not change.
func (l *listing[T]) find(ctx context.Context, matches func(*T) bool) (*T, error) {
	for _, since := range []time.Time{{}, time.Now().Add(-unknownAge)} {
		all, err := l.get(ctx, since)
		if found := where(all, matches); err != nil || len(found) > 0 {
			return first(found), err
		}
	}
	return nil, nil
}

func where[T any](all []T, matches func(*T) bool) (found []*T) {
	for i := range all {
		if matches(&all[i]) {
			found = append(found, &all[i])
		}
	}
	return found
}

func first[T any](items []*T) *T {
	if len(items) == 0 {
		return nil
	}
	return items[0]
}
