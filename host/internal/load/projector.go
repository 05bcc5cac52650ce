package load

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/host/internal/model/hub"
	"github.com/archhost/archhost/host/internal/model/modelfile"
)

// OpenWithProjector calls open for the model at path, which hub.Resolve returned for o.Ref, and gives the file the
// image encoder that o.MMProj and o.NoMMProj select. Only the failure of o.MMProj is an error: that of a default
// encoder is logged, and the model then takes only text.
func (o *Options) OpenWithProjector(ctx context.Context, path string, open func() (*modelfile.File, error)) (*modelfile.File, error) {
	var projectorPath string
	var projectorErr error
	isDefault := o.MMProj == "" && !o.NoMMProj
	isOnHub := strings.HasPrefix(o.Ref, hub.Prefix)
	if isDefault && isOnHub {
		projectorPath, projectorErr = hub.ResolveProjector(ctx, o.Ref, path, o.Progress)
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	file, err := open()
	switch {
	case err != nil:
		return nil, err
	case o.NoMMProj:
		file.RemoveProjector()
		return file, nil
	case !isDefault:
		if err := file.AddProjector(o.MMProj); err != nil {
			return nil, errors.Join(err, file.Close())
		}
		return file, nil
	case !isOnHub && !file.HasProjector():
		projectorPath, projectorErr = file.FindProjector(path)
	}
	if projectorErr == nil && projectorPath != "" {
		projectorErr = file.AddProjector(projectorPath)
	}
	if err := cmp.Or(projectorErr, file.ProjectorError); err != nil {
		o.logTextOnly(err)
	}
	return file, nil
}

func (o *Options) logTextOnly(cause error) {
	o.Log.Warn().Err(cause).Msg("the image encoder was not loaded, so the model takes only text")
}

// retryWithoutDefaultEncoder calls placeModel, and if that fails with a default image encoder, again without it. Under
// RequireFullFit it returns a FitError instead, since evicting another model may make room for the encoder.
func (p *Program) retryWithoutDefaultEncoder(o *Options, placeModel func() error) error {
	encoderErr := placeModel()
	needsEviction := o.RequireFullFit && errors.Is(encoderErr, devices.ErrOutOfMemory)
	if encoderErr == nil || needsEviction || o.MMProj != "" || p.File.RemoveProjector() == nil {
		return encoderErr
	}
	err := placeModel()
	if err == nil {
		o.logTextOnly(encoderErr)
	}
	return err
}
