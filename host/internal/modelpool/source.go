package modelpool

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// Source is a model that the server offers, loaded or not.
type Source struct {
	// Name is the model's id in the API.
	Name string
	// Aliases are further accepted names. Each may be a glob pattern, such as claude-*.
	Aliases []string
	// Ref is load.Options.Ref: a GGUF file, a model directory or an hf: reference.
	Ref string
	// Preload loads the model at startup, unless MaxLoaded is reached. Other models load on first use.
	Preload bool
}

// Names returns Name followed by the aliases, without duplicates.
func (s *Source) Names() []string {
	names := []string{s.Name}
	for _, alias := range s.Aliases {
		if !slices.Contains(names, alias) {
			names = append(names, alias)
		}
	}
	return names
}

// UnknownModelError reports a name that matches no Source.
type UnknownModelError struct {
	Name      string
	Available []string
}

func (e *UnknownModelError) Error() string {
	return fmt.Sprintf("there is no model %q; the server has [%s]", e.Name, strings.Join(e.Available, ", "))
}

func checkUniqueNames(sources []Source) error {
	seen := map[string]bool{}
	for _, source := range sources {
		for _, name := range source.Names() {
			if seen[name] {
				return fmt.Errorf("two models are named %q; give one another name with --alias", name)
			}
			seen[name] = true
		}
	}
	return nil
}

// Find returns the source with the given name. An exact match takes precedence over a pattern.
// The empty name selects the first source, and so does any name if there is only one source.
func (p *Pool) Find(name string) (*Source, error) {
	sources := p.options.Models
	if len(sources) == 1 || name == "" && len(sources) > 0 {
		return &sources[0], nil
	}
	equalsName := func(candidate string) bool { return candidate == name }
	matchesPattern := func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // an alias that is not a valid pattern is a literal name
		return matched
	}
	for _, matches := range []func(string) bool{equalsName, matchesPattern} {
		for i := range sources {
			if slices.ContainsFunc(sources[i].Names(), matches) {
				return &sources[i], nil
			}
		}
	}
	var available []string
	for _, source := range sources {
		available = append(available, source.Name)
	}
	return nil, &UnknownModelError{Name: name, Available: available}
}
