// Package server serves models over HTTP. It has the listener, access control, routing and metrics.
// Its subpackages openai, anthropic and llamacpp only translate: a request body to a
// generate.Request, and generate.Events to a response.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	stdlog "log"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/archhost/archhost/host/internal/modelpool"
	"github.com/archhost/archhost/host/internal/plugin"
)

// PoolOptions configures the pool that Serve creates. Its Log is the server's too.
type PoolOptions = modelpool.Options

// Options configures a server.
type Options struct {
	PoolOptions

	Host string // 127.0.0.1 when empty
	Port int
	// APIKeys, unless empty, lists the keys that authorize requests. Each has its own prefix cache scope.
	APIKeys []string
	// NoAuth allows listening on a non-loopback address without APIKeys.
	NoAuth bool
	// AllowedHosts are additional accepted values of the Host header.
	AllowedHosts []string
	// AllowedOrigins are the origins, as scheme://host[:port], that may make cross-origin requests.
	AllowedOrigins []string

	// DrainTimeout is how long running requests may take to finish at shutdown.
	DrainTimeout time.Duration

	Plugins *plugin.Registry // listed at /plugins; may be nil
	Version string
}

// ErrUnsafeBind reports a non-loopback address with neither Options.APIKeys nor Options.NoAuth.
var ErrUnsafeBind = errors.New("listening beyond loopback needs --api-key, or --no-auth to let in anyone who can connect")

const (
	headerTimeout  = 10 * time.Second
	idleTimeout    = 2 * time.Minute
	maxHeaderBytes = 64 << 10
	// shutdownGracePeriod is the time in which an aborted request can send its error.
	shutdownGracePeriod = 2 * time.Second
)

// server is a handler that owns its model pool and its listener.
type server struct {
	*handler
	drainTimeout time.Duration
}

// Serve handles requests until ctx is done or a preloaded model fails to load. It then rejects new
// requests, drains the running ones and closes the models.
func Serve(ctx context.Context, options Options) error {
	host := cmp.Or(options.Host, "127.0.0.1")
	address, err := net.ResolveTCPAddr("tcp", net.JoinHostPort(host, strconv.Itoa(options.Port)))
	if err != nil {
		return err
	}
	if !address.IP.IsLoopback() && len(options.APIKeys) == 0 && !options.NoAuth {
		return fmt.Errorf("%s: %w", host, ErrUnsafeBind)
	}
	s, err := newServer(ctx, options, address.IP.IsLoopback())
	if err != nil {
		return err
	}
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return errors.Join(err, s.Pool.Close())
	}
	return s.serve(ctx, listener)
}

func newServer(ctx context.Context, options Options, isLoopback bool) (*server, error) {
	pool, err := modelpool.New(ctx, options.PoolOptions)
	if err != nil {
		return nil, err
	}
	s := &server{handler: newHandler(pool, options, isLoopback), drainTimeout: options.DrainTimeout}
	s.shutdown = ctx.Done()
	s.isPreloading.Store(true)
	return s, nil
}

func (s *server) serve(ctx context.Context, listener net.Listener) error {
	requestContext, abortRequests := context.WithCancel(context.WithoutCancel(ctx))
	defer abortRequests()
	httpServer := &http.Server{
		Handler:           s.buildRouter(),
		BaseContext:       func(net.Listener) context.Context { return requestContext },
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          stdlog.New(s.Log, "", 0),
	}
	serveError := make(chan error, 1)
	go func() { serveError <- httpServer.Serve(listener) }()
	url := "http://" + listener.Addr().String()
	s.Log.Info().Str("url", url).Msg("listening")

	err := s.Pool.Preload()
	if err == nil {
		s.isPreloading.Store(false)
		s.Log.Info().Str("url", url).Msg("ready")
		select {
		case err = <-serveError:
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil {
		err = nil
	}
	s.drainRequests(httpServer, abortRequests)
	return errors.Join(err, s.Pool.Close())
}

// drainRequests keeps the listener open until the requests have finished, so that /health reports the shutdown.
func (s *server) drainRequests(httpServer *http.Server, abortRequests context.CancelFunc) {
	s.Log.Info().Msg("draining")
	closeConnections := func() {
		if err := httpServer.Close(); err != nil {
			s.Log.Warn().Err(err).Msg("closing the listener")
		}
	}
	defer time.AfterFunc(s.drainTimeout, abortRequests).Stop()
	defer time.AfterFunc(s.drainTimeout+shutdownGracePeriod, closeConnections).Stop()
	s.drainLock.Lock()
	ctx, cancel := context.WithTimeout(context.Background(), shutdownGracePeriod)
	defer cancel()
	if httpServer.Shutdown(ctx) != nil {
		closeConnections()
	}
}
