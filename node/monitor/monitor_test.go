package monitor

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
)

func get(h http.Handler, path string) int {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w.Code
}

func TestAStartingNodeLivesAndAHungOneDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		starting := handler(func(context.Context) *Reading { return nil })
		if live, ready := get(starting, "/healthz"), get(starting, "/readyz"); live != http.StatusOK || ready != http.StatusServiceUnavailable {
			t.Errorf("starting: %d and %d", live, ready)
		}
		end := make(chan *Reading)
		defer close(end)
		hung := handler(func(context.Context) *Reading { return <-end })
		for range 10 {
			if live := get(hung, "/healthz"); live != http.StatusServiceUnavailable {
				t.Errorf("hung: %d", live)
			}
		}
	})
}
