package jinja

import "slices"

// filters is assigned in init to avoid an initialization cycle through the map filter.
var filters map[string]func(any, arguments) any

func init() {
	filters = map[string]func(any, arguments) any{
		"tojson":    toJSON,
		"from_json": parseJSON,
		"string":    func(v any, _ arguments) any { return toText(v) },
		"safe":      func(v any, _ arguments) any { return markAsMarkup(toText(v)) },
		"escape":    func(v any, _ arguments) any { return escapeHTML(toText(v)) },
		"default": func(v any, a arguments) any {
			if is[undefined](v) || isTruthy(a.get(1, "boolean", false)) && !isTruthy(v) {
				return a.get(0, "default_value", Text{})
			}
			return v
		},

		"trim":       func(v any, a arguments) any { return toText(v).trim(a.get(0, "chars", nil), true, true) },
		"upper":      func(v any, _ arguments) any { return toUpper(toText(v)) },
		"lower":      func(v any, _ arguments) any { return toLower(toText(v)) },
		"capitalize": func(v any, _ arguments) any { return capitalize(toText(v)) },
		"title":      func(v any, _ arguments) any { return capitalizeEach(spacedWord, toText(v)) },
		"format":     func(v any, a arguments) any { return formatPercent(toText(v), a.positional) },
		"indent":     indentFilter,
		"replace": func(v any, a arguments) any {
			return replaceText(toText(v), toText(a.getRequired(0, "old")), toText(a.getRequired(1, "new")), a.get(2, "count", nil))
		},

		"int":   intFilter,
		"float": func(v any, a arguments) any { return toFloat(v, a.get(0, "default", 0.0)) },
		"abs":   absFilter,

		"length": func(v any, _ arguments) any { return int64(getLength(v)) },
		"list":   func(v any, _ arguments) any { return &List{Items: slices.Clone(listElements(v))} },
		"first":  func(v any, _ arguments) any { return getItem(&List{Items: listElements(v)}, int64(0)) },
		"last":   func(v any, _ arguments) any { return getItem(&List{Items: listElements(v)}, int64(-1)) },
		"min": func(v any, a arguments) any {
			return getItem(sortItems(listElements(v), false, newSortKey(a, 0)), int64(0))
		},
		"max": func(v any, a arguments) any {
			return getItem(sortItems(listElements(v), true, newSortKey(a, 0)), int64(0))
		},
		"sort":    sortFilter,
		"reverse": reverseFilter,
		"join": func(v any, a arguments) any {
			return Join(toText(a.get(0, "d", Text{})), mapElements(v, newGetter(a.get(1, "attribute", nil))))
		},
		"sum":        sumFilter,
		"unique":     uniqueFilter,
		"map":        mapFilter,
		"select":     newSelectFilter(true, false),
		"reject":     newSelectFilter(false, false),
		"selectattr": newSelectFilter(true, true),
		"rejectattr": newSelectFilter(false, true),
		"dictsort":   dictSortFilter,
		"items": func(v any, _ arguments) any {
			if is[undefined](v) {
				v = new(Dict)
			}
			return &List{Items: as[*Dict](v, "a mapping").listItems().Items, isGenerator: true}
		},
	}
	filters["d"], filters["e"], filters["count"] = filters["default"], filters["escape"], filters["length"]
}

func applyFilter(name string, v any, a arguments) any {
	filter := filters[name]
	if filter == nil {
		fail("the filter %q is unknown", name)
	}
	return filter(v, a)
}

func indentFilter(v any, a arguments) any {
	text := asText(v)
	padding := convertIndent(a.get(0, "width", int64(4)))
	first := isTruthy(a.get(1, "first", false))
	blank := isTruthy(a.get(2, "blank", false))
	all := splitLines(Concat(text, NewTemplateText("\n")), false) // Jinja2 appends a newline, which preserves a trailing one
	for i, line := range all {
		if i == 0 && first || i > 0 && (blank || isTruthy(line)) {
			all[i] = Concat(padding, line.(Text))
		}
	}
	return Join(NewTemplateText("\n"), all).withMarkupOf(text)
}
