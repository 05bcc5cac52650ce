package chat

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/archhost/archhost/host/internal/text/jinja"
)

// effortVariables are the template variables for reasoning effort. Requests set the first.
var effortVariables = []string{"reasoning_effort", "reasoning_strength"}

// effortLevels ranks the values that APIs and templates use. Rank 0 disables reasoning.
var effortLevels = []struct {
	name string
	rank int
	// standard marks the levels assumed for a template that prints the value without checking it.
	standard bool
}{
	{"max", 6, false}, {"xhigh", 5, false}, {"high", 4, true}, {"medium", 3, true}, {"low", 2, true},
	{"minimal", 1, false}, {"none", 0, false}, {"off", 0, false},
}

// mapEffort replaces the variable reasoning_effort with the nearest level that the template accepts
// together with the other variables, and removes it if there is none. It also sets the template's
// other effort variables. A value that is not a known level is passed unchanged.
func (r *renderer) mapEffort(variables map[string]any) {
	requested, _ := variables[effortVariables[0]].(jinja.Text)
	levels, known := r.listNearestEfforts(requested.Value)
	names := slices.DeleteFunc(slices.Clone(effortVariables), func(name string) bool {
		_, isSet := variables[name]
		return !strings.Contains(r.source, name) || isSet && name != effortVariables[0]
	})
	if !known || len(names) == 0 {
		return
	}
	delete(variables, effortVariables[0])
	probe := newConversation([]Message{{Role: RoleUser, Content: "probe"}})
	probe.addGenerationPrompt = true
	probe.variables = maps.Clone(variables)
	for _, level := range levels {
		for _, name := range names {
			probe.variables[name] = jinja.NewTemplateText(level)
		}
		if _, err := r.renderProbe(probe); err == nil {
			maps.Copy(variables, probe.variables)
			return
		}
	}
}

// listNearestEfforts returns the levels that are standard or are string literals in the template,
// nearest to requested first and the higher on a tie. It never maps an enabled level to a disabled one.
func (r *renderer) listNearestEfforts(requested string) (levels []string, known bool) {
	ranks := map[string]int{}
	for _, level := range effortLevels {
		ranks[level.name] = level.rank
	}
	requestedRank, known := ranks[requested]
	for _, level := range effortLevels {
		isNamed := strings.Contains(r.source, `'`+level.name+`'`) || strings.Contains(r.source, `"`+level.name+`"`)
		if (level.standard || isNamed) && (level.rank > 0 || requestedRank == 0) {
			levels = append(levels, level.name)
		}
	}
	measureDistance := func(name string) int { return max(ranks[name]-requestedRank, requestedRank-ranks[name]) }
	slices.SortStableFunc(levels, func(a, b string) int { return cmp.Compare(measureDistance(a), measureDistance(b)) })
	return levels, known
}
