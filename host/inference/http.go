package inference

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/modelpool"
	"github.com/archhost/archhost/host/internal/server"
	"github.com/archhost/archhost/host/internal/settings"
)

// HandlerOptions configures access to the HTTP API.
type HandlerOptions struct {
	// APIKeys, unless empty, lists the keys that authorize requests. Each has its own prefix cache scope.
	APIKeys []string
	// AllowedHosts are the accepted values of the Host header, besides localhost and loopback addresses.
	AllowedHosts []string
	// AllowedOrigins are the origins, as scheme://host[:port], whose web pages may call the API.
	AllowedOrigins []string
}

func (o HandlerOptions) toServerOptions() server.Options {
	return server.Options{APIKeys: o.APIKeys, AllowedHosts: o.AllowedHosts, AllowedOrigins: o.AllowedOrigins, Version: Version()}
}

// Handler returns the OpenAI, Anthropic and llama-server APIs, the metrics and the web page for this model. The caller
// owns the listener, and so must set APIKeys, or authenticate requests itself, if others can connect to it.
func (m *Model) Handler(options HandlerOptions) http.Handler {
	serverOptions := options.toServerOptions()
	serverOptions.Plugins = m.plugins
	serverOptions.Log = m.log
	return server.NewHandler(m.pool, serverOptions)
}

// Source is a model that [Serve] offers.
type Source struct {
	// Name is the model's id in the HTTP API. The default is derived from Ref.
	Name string
	// Aliases are further names. Each may be a glob pattern, such as claude-*.
	Aliases []string
	// Ref is that of [Open].
	Ref string
	// Preload loads the model at startup. Other models load on first use.
	Preload bool
}

// ServeOptions configures [Serve].
type ServeOptions struct {
	HandlerOptions
	// Host is the address to listen on, 127.0.0.1 by default. Beyond loopback it needs APIKeys or NoAuth.
	Host   string
	NoAuth bool
	// Port 0 selects a free port, which Options.Log reports.
	Port int
	// MaxLoaded is the maximum number of loaded models. The default is as many as fit.
	MaxLoaded int
	// DrainTimeout is the time that running requests get to finish at shutdown, 2 minutes by default.
	DrainTimeout *time.Duration
}

// ErrUnsafeBind means that ServeOptions.Host is not a loopback address, and that neither APIKeys nor NoAuth is set.
var ErrUnsafeBind = server.ErrUnsafeBind

// After a step hangs or a device is lost, /health reports it for failureGracePeriod. Other models then get
// failureDrainTimeout to finish, since they may be blocked on the same device.
const (
	failureGracePeriod  = time.Second
	failureDrainTimeout = 10 * time.Second
)

// Serve listens and serves several models, as host serve does. They share one memory budget, and the least recently
// used is evicted for another. When ctx ends, Serve drains the requests, closes the models and returns nil.
// It returns an error if a preload fails, a step times out or a device is lost.
func Serve(ctx context.Context, models []Source, modelOptions Options, options ServeOptions) error {
	if modelOptions.MMProj != "" && len(models) > 1 {
		return fmt.Errorf("an mmproj file belongs to one model, but there are %d; put each one beside its model instead", len(models))
	}
	loadOptions, err := settings.Model(modelOptions).BuildLoadOptions("")
	if err != nil {
		return err
	}
	failed := make(chan error, 1)
	loadOptions.OnFailure = func(cause error) {
		select {
		case failed <- cause:
		default:
		}
	}
	var sources []modelpool.Source
	for _, source := range models {
		source.Name = cmp.Or(source.Name, load.GetModelName(source.Ref))
		sources = append(sources, modelpool.Source(source))
	}
	serverOptions := options.toServerOptions()
	serverOptions.PoolOptions = modelpool.NewOptions(loadOptions, sources, options.MaxLoaded)
	serverOptions.Plugins = loadOptions.Plugins
	serverOptions.Host = options.Host
	serverOptions.Port = options.Port
	serverOptions.NoAuth = options.NoAuth
	serverOptions.DrainTimeout = *cmp.Or(options.DrainTimeout, new(settings.DefaultDrainTimeout))

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	served := make(chan error, 1)
	go func() { served <- server.Serve(ctx, serverOptions) }()
	select {
	case err = <-served:
	case err = <-failed:
		time.Sleep(failureGracePeriod)
		stop()
		select {
		case <-served:
		case <-time.After(failureDrainTimeout):
		}
	}
	return err
}
