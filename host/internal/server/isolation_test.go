package server

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

func withTwoKeys(o *Options) { o.APIKeys = []string{"alice", "bob"} }

// countCachedTokens sends a request and returns the number of its prompt tokens that were cached.
func (f *fixture) countCachedTokens(path, body, key string) int64 {
	f.Helper()
	before := f.getStats().CachedTokens
	f.sendOK(path, body, "X-Api-Key", key)
	return f.getStats().CachedTokens - before
}

func TestPrefixCacheIsIsolatedOnEveryRoute(t *testing.T) {
	prompt := strings.Repeat("secret ", 40)
	for _, path := range append([]string{"/infill"}, generationPaths...) {
		f := startServer(t, &scriptedProgram{}, withTwoKeys)
		for _, c := range []struct {
			key, fields string
			expectsHit  bool
		}{
			{"alice", "", false},
			{"alice", `"prompt_cache_key":"conversation 2"`, true},
			{"bob", "", false},
			{"alice", `"cache_salt":"ab"`, false},
			{"alice", `"cache_salt":"ab"`, true},
			{"alice", `"user":"ab"`, false},
			{"alice", `"user":"ab"`, true},
			{"bob", `"user":"ab"`, false},
			{"alice", `"cache_salt":"a","user":"b"`, false},
			{"alice", `"user":"ab","safety_identifier":"c"`, false},
		} {
			isHit := f.countCachedTokens(path, buildBody(prompt, c.fields), c.key) > 0
			assertEqual(t, list(path, c.key, c.fields, isHit), list(path, c.key, c.fields, c.expectsHit))
		}
	}
}

func TestClaudeCodeSessionsOfOneUserShareAScope(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	for _, c := range []struct {
		userID     string
		expectsHit bool
	}{
		{`{"device_id":"d1","account_uuid":"","session_id":"s1"}`, false},
		{`{"device_id":"d1","account_uuid":"","session_id":"s2"}`, true},
		{`{"device_id":"d2","account_uuid":"","session_id":"s2"}`, false},
		{`{"device_id":"d1","account_uuid":"a","session_id":"s2"}`, false},
		{"user_0a_account__session_1-2", false},
		{"user_0a_account__session_3-4", true},
		{"user_0b_account__session_3-4", false},
		{"guest_session_1", false},
		{"guest_session_2", false},
		{`{"session_id":"1"}`, false},
		{`{"session_id":"2"}`, false},
	} {
		body := buildBody(strings.Repeat("secret ", 40), fmt.Sprintf(`"metadata":{"user_id":%q}`, c.userID))
		assertEqual(t, list(c.userID, f.countCachedTokens("/v1/messages", body, "") > 0), list(c.userID, c.expectsHit))
	}
}

func TestMonitoringDoesNotConfirmAnotherKeysPrompt(t *testing.T) {
	secret := strings.Repeat("1", 200)
	observe := func(guess string) []any {
		f := startServer(t, &scriptedProgram{}, withTwoKeys)
		f.sendOK("/v1/completions", buildBody(secret, ""), "X-Api-Key", "alice")
		usage := f.sendOK("/v1/completions", buildBody(guess, ""), "X-Api-Key", "bob").get("usage").Raw
		f.waitUntil("the pages are released", func() bool { return f.getStats().CountActiveBlocks() == 0 })
		metrics := f.sendOK("/metrics", "", "X-Api-Key", "bob").body
		counters := regexp.MustCompile(`(?m)^archhost_(\w+_tokens_total|cache_hits_total|steps_total|state_bytes)\{.*`).FindAllString(metrics, -1)
		assertContains(t, fmt.Sprint(counters), "cached_tokens_total")
		status := f.sendOK("/status", "", "X-Api-Key", "bob").get("models.0.[pools,prompt_tokens,cached_tokens]").Raw
		return list(usage, counters, status, f.sendOK("/slots", "", "X-Api-Key", "bob").body)
	}
	assertEqual(t, observe(secret), observe(strings.Repeat("2", 200)))
}

func TestRequestIDsAreGeneratedByTheServer(t *testing.T) {
	f, _ := startBlockedServer(t, 4)
	for range 2 {
		go sendRequest(f.newRequest(t.Context(), chatPath, buildDefaultBody(`"request_id":"same"`), "X-Request-Id", "same"))
	}
	f.waitForRequests(2)
	f.waitUntil("a request runs", func() bool { return len(f.getStats().Running) > 0 })
	assertEqual(t, len(f.getStats().Running[0].ID), 32)
	getID := func() string { return f.sendOK("/health", "", "X-Request-Id", "same").header.Get("X-Request-Id") }
	first := getID()
	assertEqual(t, first == getID(), false)
}
