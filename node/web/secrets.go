package web

import (
	"crypto/rand"
	"crypto/sha256"
	"maps"
	"sync"
	"time"
)

// secrets maps random strings to what they stand for, for a time. They are kept as hashes, so that how long a lookup
// takes says nothing of them.
type secrets[T any] struct {
	life time.Duration

	mu    sync.Mutex
	held  map[[sha256.Size]byte]secret[T]
	swept time.Time
}

type secret[T any] struct {
	value T
	until time.Time
}

func newSecrets[T any](life time.Duration) *secrets[T] {
	return &secrets[T]{life: life, held: map[[sha256.Size]byte]secret[T]{}}
}

func (s *secrets[T]) issue(value T) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	// The wall clock goes on while a laptop sleeps.
	now, text := time.Now().Round(0), rand.Text()
	if now.Sub(s.swept) > time.Minute {
		maps.DeleteFunc(s.held, func(_ [sha256.Size]byte, old secret[T]) bool { return now.After(old.until) })
		s.swept = now
	}
	s.held[sha256.Sum256([]byte(text))] = secret[T]{value, now.Add(s.life)}
	return text
}

func (s *secrets[T]) look(text string) (T, bool) { return s.find(text, false) }
func (s *secrets[T]) take(text string) (T, bool) { return s.find(text, true) }

func (s *secrets[T]) find(text string, remove bool) (value T, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := sha256.Sum256([]byte(text))
	found, ok := s.held[key]
	if remove {
		delete(s.held, key)
	}
	if !ok || time.Now().After(found.until) {
		return value, false
	}
	return found.value, true
}
