package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Limits on retries and on the Hub's responses.
const (
	maxAttempts     = 5 // consecutive, without progress
	maxWait         = 6 * time.Minute
	maxListingBytes = 32 << 20 // in one page
	maxListingPages = 100
)

// firstBackoff doubles with each attempt.
var firstBackoff = 500 * time.Millisecond

// client sends the requests for one repository.
type client struct {
	*settings
	repo, token string
	http        http.Client
	log         io.Writer
}

func newClient(s *settings, repo string, log io.Writer) (*client, error) {
	token, err := s.readToken()
	c := &client{settings: s, repo: repo, token: token, log: log}
	c.http.CheckRedirect = func(req *http.Request, via []*http.Request) error {
		if !c.isHub(req.URL.String()) { // net/http would keep the token for a subdomain or another port
			req.Header.Del("Authorization")
		}
		if len(via) >= 10 {
			return errors.New("too many redirects")
		}
		return nil
	}
	return c, err
}

func (c *client) isHub(address string) bool { return strings.HasPrefix(address, c.endpoint+"/") }

// retryableError marks an error after which the request is retried.
type retryableError struct {
	error
	retryAfter time.Duration // from Retry-After or RateLimit
	progressed bool
}

func (t retryableError) Unwrap() error { return t.error }

// retry calls attempt with exponential backoff while it returns a retryableError.
func (c *client) retry(ctx context.Context, attempts int, attempt func() error) error {
	for failures := 0; ; failures++ {
		err := attempt()
		t, isRetryable := errors.AsType[retryableError](err)
		if t.progressed {
			failures = 0
		}
		if !isRetryable || failures+1 >= attempts || t.retryAfter > maxWait || ctx.Err() != nil {
			return err
		}
		wait := max(t.retryAfter, firstBackoff<<failures)
		fmt.Fprintf(c.log, "%v; trying again in %v\n", err, wait)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(wait):
		}
	}
}

// get sends a GET request, with byteRange as its Range header unless that is empty, and passes a successful response to read.
func (c *client) get(ctx context.Context, address, byteRange string, read func(*http.Response) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	idleTimer := time.AfterFunc(c.idleTimeout, func() { cancel(fmt.Errorf("no data for %v", c.idleTimeout)) })
	defer idleTimer.Stop()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	req.Header.Set("User-Agent", "archhost")
	if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	if byteRange != "" {
		req.Header.Set("Range", byteRange)
	}
	resp, err := c.http.Do(req)
	if urlErr, failed := errors.AsType[*url.Error](err); failed { // its message would contain a presigned URL
		return retryableError{error: fmt.Errorf("cannot reach %s: %w", req.URL.Host, urlErr.Err)}
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusPartialContent {
		return c.newStatusError(resp)
	}
	resp.Body = idleTimeoutBody{resp.Body, func() { idleTimer.Reset(c.idleTimeout) }}
	return read(resp)
}

// idleTimeoutBody resets the idle timeout on each read, and marks connection errors as retryable.
type idleTimeoutBody struct {
	io.ReadCloser
	resetTimer func()
}

func (b idleTimeoutBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.resetTimer()
	if err != nil && err != io.EOF {
		err = retryableError{error: fmt.Errorf("the connection failed: %w", err)}
	}
	return n, err
}

var rateLimitReset = regexp.MustCompile(`\bt=(\d+)`)

func (c *client) newStatusError(resp *http.Response) error {
	switch status := resp.StatusCode; {
	case resp.Header.Get("X-Error-Code") == "GatedRepo":
		return c.newGatedError()
	case status == http.StatusTooManyRequests:
		text := resp.Header.Get("Retry-After")
		if match := rateLimitReset.FindStringSubmatch(resp.Header.Get("RateLimit")); match != nil {
			text = match[1]
		}
		seconds, _ := strconv.ParseUint(text, 10, 32)
		return retryableError{
			error:      errors.New("the Hub's rate limit is reached (a token in HF_TOKEN raises it)"),
			retryAfter: time.Duration(seconds) * time.Second,
		}
	case status >= 500 || status == http.StatusRequestTimeout:
		return retryableError{error: fmt.Errorf("the Hub returned %d %s", status, http.StatusText(status))}
	case status == http.StatusUnauthorized && c.token != "":
		return fmt.Errorf("the Hub rejects the token in HF_TOKEN or %s (401)", c.tokenPath)
	case status == http.StatusUnauthorized || status == http.StatusForbidden || status == http.StatusNotFound:
		return fmt.Errorf("not found, or private (%d); check the name, or set HF_TOKEN to a token with access", status)
	}
	return fmt.Errorf("the Hub returned %d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
}

func (c *client) newGatedError() error {
	return fmt.Errorf("the model is gated; accept its terms at %s/%s and set HF_TOKEN to a token of that account", c.endpoint, c.repo)
}
