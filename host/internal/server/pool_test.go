package server

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/modelpool"
)

// poolFixture offers the models a, b and c, of which a limited number fit in memory.
type poolFixture struct {
	*fixture
	mu       sync.Mutex
	tooLarge string // the model that does not even fit alone
	opened   []string
	models   []*load.Model
}

func newPoolFixture(t *testing.T, maxLoaded, capacity int, stepGate chan struct{}) *poolFixture {
	s := &poolFixture{}
	s.fixture = startUnreadyServer(t, Options{PoolOptions: PoolOptions{
		Models:    []modelpool.Source{{Name: "a", Ref: "A"}, {Name: "b", Ref: "B", Aliases: []string{"claude-*"}}, {Name: "c", Ref: "C", Aliases: []string{"claude-c"}}},
		MaxLoaded: maxLoaded,
		CheckFitsAfterEviction: func(_ context.Context, ref string, _ *load.ReclaimableMemory) error {
			s.mu.Lock()
			defer s.mu.Unlock()
			if ref == s.tooLarge {
				return devices.ErrOutOfMemory
			}
			return nil
		},
		Open: func(_ context.Context, ref string, requireFullFit bool) (*load.Model, error) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.models = slices.DeleteFunc(s.models, func(m *load.Model) bool { return m.Engine.Health() != nil })
			if len(s.models) == capacity {
				return nil, fmt.Errorf("%s: %w", ref, devices.ErrOutOfMemory)
			}
			assertEqual(t, requireFullFit, len(s.models) > 0)
			m := (&scriptedProgram{stepGate: stepGate, parallel: 32}).openModel(t)
			s.opened = append(s.opened, ref)
			s.models = append(s.models, m)
			return m, nil
		},
	}})
	s.waitUntilReady()
	return s
}

func buildBodyForModel(model string) string {
	return buildDefaultBody(fmt.Sprintf(`"model":%q`, model))
}

func (s *poolFixture) getModelStates() string {
	return s.sendOK("/status", "").get("models.#.state").Raw
}

func TestTheLeastRecentlyUsedModelIsUnloaded(t *testing.T) {
	for _, s := range []*poolFixture{newPoolFixture(t, 2, 3, nil), newPoolFixture(t, 0, 2, nil)} {
		assertEqual(t, s.getModelStates(), `["unloaded","unloaded","unloaded"]`)
		for _, name := range []string{"a", "b", "a", "c"} {
			assertEqual(t, s.sendOK(chatPath, buildBodyForModel(name)).get("model").Str, name)
		}
		assertEqual(t, s.getModelStates(), `["loaded","unloaded","loaded"]`)
		assertEqual(t, s.opened, []string{"A", "B", "C"})
	}
}

func TestAModelThatCanNeverFitUnloadsNone(t *testing.T) {
	for _, s := range []*poolFixture{newPoolFixture(t, 2, 3, nil), newPoolFixture(t, 0, 2, nil)} {
		s.tooLarge = "C"
		s.sendOK(chatPath, buildBodyForModel("a"))
		s.sendOK(chatPath, buildBodyForModel("b"))
		assertEqual(t, list(s.send(chatPath, buildBodyForModel("c")).status, s.getModelStates()), list(503, `["loaded","loaded","unloaded"]`))
	}
}

func TestABusyModelFinishesBeforeItIsUnloaded(t *testing.T) {
	stepGate := make(chan struct{})
	s := newPoolFixture(t, 1, 1, stepGate)
	first := s.sendAsync(chatPath, buildBodyForModel("a"))
	s.waitUntil("a runs", func() bool { return s.sendOK("/status", "").get("models.0.running").Int() == 1 })
	second := s.sendAsync(chatPath, buildBodyForModel("b"))
	s.waitUntil("b waits", func() bool { return s.getModelStates() == `["loaded","loading","unloaded"]` })
	close(stepGate)
	assertEqual(t, list((<-first).status, (<-second).status), list(200, 200))
}

func TestModelsSwapUnderLoad(t *testing.T) {
	s := newPoolFixture(t, 0, 2, nil)
	var results []<-chan httpResult
	for i := range 24 {
		results = append(results, s.sendAsync(chatPath, buildBodyForModel(string(rune('a'+i%3)))))
	}
	for i, done := range results {
		assertEqual(t, (<-done).get("model").Str, string(rune('a'+i%3)))
	}
}

func TestARequestOnlyChoosesAmongTheModels(t *testing.T) {
	s := newPoolFixture(t, 0, 3, nil)
	for _, name := range []string{"A", "../model.gguf", "hf:owner/repo"} {
		a := s.send(chatPath, buildBodyForModel(name))
		assertEqual(t, list(a.status, a.get("error.code").Str), list(404, "model_not_found"))
	}
	assertEqual(t, len(s.opened), 0)
	for name, expected := range map[string]string{"": "a", "claude-haiku": "b", "claude-c": "c"} {
		assertEqual(t, s.sendOK("/v1/messages", buildBodyForModel(name)).get("model").Str, expected)
	}
	assertEqual(t, newPoolFixture(t, 0, 0, nil).send(chatPath, buildBodyForModel("a")).status, 503)
	if _, err := modelpool.New(t.Context(), modelpool.Options{Models: []modelpool.Source{{Name: "a"}, {Name: "b", Aliases: []string{"a"}}}}); err == nil {
		t.Error("two models share a name")
	}
}
