package load

import (
	"context"
	"errors"
)

// CheckModel returns the error with which Open would reject the model at a local path on any device. It reads no
// tensor data. Of o it uses Plugins, Arch and Outputs; with Outputs, the model needs no tokenizer.
func (o Options) CheckModel(ctx context.Context, modelPath string) (err error) {
	o.NoMMProj = true // a default image encoder never causes a rejection
	m := new(Model)
	defer func() { err = errors.Join(err, m.Close()) }()
	if err := m.main.openPath(ctx, &o, modelPath); err != nil {
		return err
	}
	if err := m.main.guardFileReads(func() error { return m.main.buildGraph(ctx, &o, 0) }); err != nil || o.Outputs != nil {
		return err
	}
	if err := m.loadTokenizerAndTemplate(m.main.File.Metadata); err != nil {
		return err
	}
	return m.checkVocabulary()
}
