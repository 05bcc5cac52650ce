package abi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// DecodeResponse parses and validates a plugin's response. It returns no error for a well-formed
// response whose Error field is set.
func DecodeResponse(data []byte) (*Response, error) {
	if len(data) > MaxResponseBytes || bytes.Count(data, []byte{','}) > MaxResponseValues {
		return nil, fmt.Errorf("the response exceeds the limit of %d MiB or %d values", MaxResponseBytes>>20, MaxResponseValues)
	}
	var r Response
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	decodeErr := decoder.Decode(&r)
	if decodeErr == nil && len(bytes.TrimSpace(data[decoder.InputOffset():])) > 0 {
		decodeErr = errors.New("there is trailing data after the JSON object")
	}
	// The decoder continues after an unknown field. Report a newer version or op first, as its probable cause.
	if r.ABI != Version && (decodeErr == nil || r.ABI != 0) {
		return nil, fmt.Errorf("the plugin speaks ABI version %d; this host speaks version %d", r.ABI, Version)
	}
	if decodeErr == nil {
		return &r, r.validate()
	}
	if err := r.validate(); errors.Is(err, ErrUnknownOp) {
		return nil, err
	}
	return nil, fmt.Errorf("the response is malformed: %w", decodeErr)
}

func (r *Response) validate() error {
	if err := validateSyntaxes(r.Syntaxes); err != nil {
		return err
	}
	names := map[string]bool{}
	for _, a := range r.Architectures {
		if err := a.Validate(); err != nil {
			return fmt.Errorf("architecture %.64q: %w", a.Name, err)
		}
		if names[a.Name] {
			return fmt.Errorf("two architectures are named %q", a.Name)
		}
		names[a.Name] = true
	}
	if r.Mapping != nil {
		if err := r.Mapping.validate(); err != nil {
			return fmt.Errorf("mapping: %w", err)
		}
	}
	switch {
	case r.Graph == nil:
		return nil
	case len(r.Graph.Entries) > MaxEntries: // the host's own graphs may have more
		return fmt.Errorf("%d entries; the limit is %d", len(r.Graph.Entries), MaxEntries)
	}
	return r.Graph.Validate()
}

// isShellSafe reports whether a string is safe to print inside a command for the user to run. It avoids
// regexp, which would be linked into every plugin.
func isShellSafe(text, extraCharacters string) bool {
	const characters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
	return text != "" && text[0] != '-' && strings.Trim(text, characters+extraCharacters) == ""
}

// Validate checks the names and syntaxes of an architecture.
func (a Architecture) Validate() error {
	for _, name := range append([]string{a.Name}, a.ModelTypes...) {
		if len(name) > 64 || !isShellSafe(name, "") {
			return fmt.Errorf("the name %.64q is not 1 to 64 letters, digits, dots, dashes and underscores", name)
		}
	}
	if a.Suggested != "" && (!strings.HasPrefix(a.Suggested, "hf:") || !isShellSafe(a.Suggested, ":/")) {
		return fmt.Errorf("the suggested model %.64q is not of the form hf:owner/repo[:quant]", a.Suggested)
	}
	return validateSyntaxes(a.Syntaxes)
}

func (m *Mapping) validate() error {
	if m.Vocabulary < 0 || m.Vocabulary > MaxAxis {
		return fmt.Errorf("vocabulary is %d, must be in [0, %d]", m.Vocabulary, MaxAxis)
	}
	if len(m.Tensors.Nodes) > MaxNodes {
		return fmt.Errorf("%d nodes; the limit is %d", len(m.Tensors.Nodes), MaxNodes)
	}
	types, err := m.Tensors.Types()
	if err != nil {
		return err
	}
	for i, t := range types {
		if n := &m.Tensors.Nodes[i]; t.Rows != Static {
			return fmt.Errorf("%s: %s is not static", n.describeLocation(i), n.Op)
		}
	}
	return nil
}
