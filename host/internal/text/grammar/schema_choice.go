package grammar

import (
	"slices"

	"github.com/tidwall/gjson"
)

// writeBranches writes a rule for each branch of the first unexpanded anyOf or oneOf.
func (w *schemaWriter) writeBranches(c conjunction) string {
	list := c.choices[0]
	c.choices = c.choices[1:]
	var rules []string
	for _, branch := range list.children {
		selected := w.conjoin(c, branch)
		if list.key == "oneOf" {
			selected.selectedBranches = append(slices.Clip(selected.selectedBranches), branch)
		}
		rules = append(rules, w.writeRule(selected))
	}
	return Either(rules)
}

// makeBranchesDisjoint narrows c, whose choices are all expanded, until its values match only the
// selected branch of each oneOf.
func (w *schemaWriter) makeBranchesDisjoint(c conjunction) conjunction {
	for _, branch := range c.selectedBranches {
		list := branch.parent
		// OpenAPI and pydantic dispatch on the discriminator, so they need it even if it has a default.
		tag := list.parent.get("discriminator").get("propertyName")
		if tag.hasType(gjson.String) && slices.Contains(w.getObjectShape(c).names, tag.Str) {
			c = c.withProperty(tag.Str)
		}
	}
	for _, branch := range c.selectedBranches {
		list := branch.parent
		for _, other := range list.children {
			if other == branch {
				continue
			}
			var ok bool
			c, ok = w.narrowToExclude(c, w.conjoin(conjunction{}, other))
			if !ok {
				w.fail(list, "a value might match both branch %s and branch %s; use anyOf, or distinguish them by a const", branch.key, other.key)
				return c
			}
		}
	}
	return c
}

// narrowToExclude makes c disjoint from other. If necessary, it requires an optional property that has
// a const or an enum, or omits one that other requires.
func (w *schemaWriter) narrowToExclude(c, other conjunction) (narrowed conjunction, ok bool) {
	if w.excludes(c, other, 0) {
		return c, true
	}
	own := w.getObjectShape(c)
	opposing := w.getObjectShape(other)
	for _, name := range own.names {
		if _, enumValues := w.getEnumValues(w.getPropertySchemas(c, name)); enumValues && w.excludes(c.withProperty(name), other, 0) {
			return c.withProperty(name), true
		}
	}
	for _, name := range opposing.names {
		if opposing.required[name] && !own.required[name] && w.excludes(c.withoutProperty(name), other, 0) {
			return c.withoutProperty(name), true
		}
	}
	return c, false
}

func (c conjunction) withProperty(property string) conjunction {
	c.present = append(slices.Clip(c.present), property)
	return c
}

func (c conjunction) withoutProperty(property string) conjunction {
	c.absent = append(slices.Clip(c.absent), property)
	return c
}

// maxExclusionDepth limits how many levels of properties and choices excludes searches.
const maxExclusionDepth = 4

// excludes reports whether it can prove that no value generated for c satisfies other.
func (w *schemaWriter) excludes(c, other conjunction, depth int) bool {
	otherTypes := w.getAllowedTypes(other)
	shared := w.getGeneratedTypes(c) & otherTypes
	own, hasEnum := w.getEnumValues(c)
	opposing, otherHasEnum := w.getEnumValues(other)
	switch {
	case w.addWork(1) || w.getAllowedTypes(c)&otherTypes == 0:
		return true
	case depth < maxExclusionDepth && w.excludesEveryBranch(c, other, depth):
		return true
	case hasEnum:
		if otherHasEnum {
			own = w.intersectValues(own, opposing)
		}
		return !containsType(own, otherTypes)
	case len(c.choices) > 0:
		return false // a branch may add types or properties
	case otherHasEnum:
		return !containsType(opposing, shared)
	case shared == typeObject && depth < maxExclusionDepth:
		return w.excludesByProperty(c, other, depth)
	}
	return shared == 0
}

func containsType(values []*jsonValue, types typeSet) bool {
	return slices.ContainsFunc(values, func(v *jsonValue) bool { return getType(v)&types != 0 })
}

// excludesEveryBranch applies excludes to each branch of the first unexpanded choice of other.
func (w *schemaWriter) excludesEveryBranch(c, other conjunction, depth int) bool {
	if len(other.choices) == 0 {
		return false
	}
	list := other.choices[0]
	other.choices = other.choices[1:]
	return !slices.ContainsFunc(list.children, func(branch *jsonValue) bool { return !w.excludes(c, w.conjoin(other, branch), depth+1) })
}

func (w *schemaWriter) excludesByProperty(c, other conjunction, depth int) bool {
	own := w.getObjectShape(c)
	opposing := w.getObjectShape(other)
	return slices.ContainsFunc(slices.Concat(own.names, opposing.names), func(name string) bool {
		required, named := own.required[name]
		switch {
		case !required && !opposing.required[name]:
			return false // both allow an object without it
		case !named:
			return !own.allowsAdditional
		}
		return w.excludes(w.getPropertySchemas(c, name), w.getPropertySchemas(other, name), depth+1)
	})
}
