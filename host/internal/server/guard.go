package server

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/archhost/archhost/host/internal/server/api"
)

// guard checks the Host header, the Origin header and the API key.
type guard struct {
	isLoopback bool
	hosts      []string
	origins    []string
	keyHashes  [][sha256.Size]byte // hashed, so that a comparison does not reveal the length of a key
}

func newGuard(options Options, isLoopback bool) guard {
	g := guard{isLoopback: isLoopback, hosts: append([]string{"localhost", options.Host}, options.AllowedHosts...)}
	for _, origin := range options.AllowedOrigins {
		g.origins = append(g.origins, strings.ToLower(strings.TrimSuffix(origin, "/")))
	}
	for _, key := range options.APIKeys {
		// A key from a file or a secret often ends in a newline, which no header can carry.
		g.keyHashes = append(g.keyHashes, sha256.Sum256([]byte(strings.TrimSpace(key))))
	}
	return g
}

// checkHostAndOrigin rejects cross-site requests by Origin or, if the browser sends none, by
// Sec-Fetch-Site. It rejects DNS rebinding by Host, and sets the CORS headers for an allowed origin.
func (g guard) checkHostAndOrigin(r *http.Request, responseHeader http.Header) error {
	if !g.isAllowedHost(r.Host) {
		return api.NewError(http.StatusForbidden, "host_not_allowed", "the Host %q is not allowed; start the server with --allow-host to add it", r.Host)
	}
	origin := strings.ToLower(r.Header.Get("Origin"))
	_, originHost, _ := strings.Cut(origin, "://")
	switch site := r.Header.Get("Sec-Fetch-Site"); {
	case origin == "":
		if (site == "cross-site" || site == "same-site") && r.URL.Path != "/" {
			return api.NewError(http.StatusForbidden, "origin_not_allowed", "requests from other sites are not allowed")
		}
	case slices.Contains(g.origins, origin):
		responseHeader.Set("Access-Control-Allow-Origin", r.Header.Get("Origin"))
		responseHeader.Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
		responseHeader.Set("Access-Control-Expose-Headers", "Retry-After, X-Request-Id")
		responseHeader.Set("Vary", "Origin")
	case originHost == "" || !strings.EqualFold(originHost, r.Host):
		return api.NewError(http.StatusForbidden, "origin_not_allowed", "the Origin %q is not allowed; start the server with --allow-origin to add it", origin)
	}
	return nil
}

func (g guard) isAllowedHost(header string) bool {
	if !g.isLoopback && len(g.keyHashes) > 0 {
		return true // the host names of a network are unknown, and the key defeats DNS rebinding
	}
	name := (&url.URL{Host: header}).Hostname()
	if address, err := netip.ParseAddr(name); err == nil && (address.IsLoopback() || !g.isLoopback) {
		return true
	}
	return name != "" && slices.ContainsFunc(g.hosts, func(host string) bool { return strings.EqualFold(host, name) })
}

// authenticate returns the request's API key, or "" if the server has no keys. It accepts the key in
// either header, because some clients send both with a placeholder in one.
func (g guard) authenticate(r *http.Request) (string, error) {
	if len(g.keyHashes) == 0 {
		return "", nil
	}
	scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if strings.EqualFold(scheme, "Bearer") && g.isValidKey(bearer) {
		return bearer, nil
	}
	if key := r.Header.Get("X-Api-Key"); g.isValidKey(key) {
		return key, nil
	}
	return "", api.NewError(http.StatusUnauthorized, "invalid_api_key", "the API key is missing or wrong")
}

func (g guard) isValidKey(key string) bool {
	hash := sha256.Sum256([]byte(key))
	matchCount := 0
	for _, expected := range g.keyHashes {
		matchCount += subtle.ConstantTimeCompare(hash[:], expected[:])
	}
	return key != "" && matchCount > 0
}
