package jinja

import (
	"slices"
	"strconv"
	"strings"
)

// newGetter returns a function that looks up a dotted path of items. With a nil path it is the identity.
func newGetter(path any) func(any) any { return newGetterWithDefault(path, nil) }

// newGetterWithDefault is newGetter, but substitutes a non-nil fallback for each missing item.
func newGetterWithDefault(path, fallback any) func(any) any {
	var keys []any
	if text, ok := path.(Text); ok {
		for part := range strings.SplitSeq(text.Value, ".") {
			if index, err := strconv.ParseUint(part, 10, 63); err == nil {
				keys = append(keys, int64(index))
			} else {
				keys = append(keys, text.Derive(part))
			}
		}
	} else if path != nil {
		keys = []any{path}
	}
	return func(v any) any {
		for _, key := range keys {
			v = getItem(v, key)
			if is[undefined](v) && fallback != nil {
				v = fallback
			}
		}
		return v
	}
}

// newSortKey returns the key function for the arguments case_sensitive and attribute, which start at position.
func newSortKey(a arguments, position int) func(any) any {
	return foldCase(a.get(position, "case_sensitive", false), newGetter(a.get(position+1, "attribute", nil)))
}

func foldCase(sensitive any, get func(any) any) func(any) any {
	return func(v any) any {
		v = get(v)
		if is[Text](v) && !isTruthy(sensitive) {
			return NewTemplateText(strings.ToLower(v.(Text).Value))
		}
		return v
	}
}

func sortItems(items []any, descending bool, key func(any) any) *List {
	return &List{Items: slices.SortedStableFunc(slices.Values(items), func(a, b any) int {
		if descending {
			a, b = b, a
		}
		return compareItems(key(a), key(b))
	})}
}

// sortFilter accepts several comma-separated attributes.
func sortFilter(v any, a arguments) any {
	paths := []any{a.get(2, "attribute", nil)}
	if text, ok := paths[0].(Text); ok {
		paths = splitAtRanges(text, findOccurrences(text.Value, ","))
	}
	list := &List{Items: listElements(v)}
	for _, path := range slices.Backward(paths) { // the sorts are stable, so the primary key is sorted last
		list = sortItems(list.Items, isTruthy(a.get(0, "reverse", false)), foldCase(a.get(1, "case_sensitive", false), newGetter(path)))
	}
	return list
}

func reverseFilter(v any, _ arguments) any {
	if is[Text](v) {
		return getSlice(v, nil, nil, int64(-1))
	}
	items := slices.Clone(listElements(v))
	slices.Reverse(items)
	return &List{Items: items}
}

func dictSortFilter(v any, a arguments) any {
	fieldIndex := int64(0)
	if toText(a.get(1, "by", nil)).Value == "value" {
		fieldIndex = 1
	}
	key := foldCase(a.get(0, "case_sensitive", false), newGetter(fieldIndex))
	return sortItems(as[*Dict](v, "a mapping").listItems().Items, isTruthy(a.get(2, "reverse", false)), key)
}

func mapElements(v any, transform func(any) any) []any {
	items := slices.Clone(listElements(v))
	for i := range items {
		items[i] = transform(items[i])
	}
	return items
}

func sumFilter(v any, a arguments) any {
	total := a.get(1, "start", int64(0))
	for _, term := range mapElements(v, newGetter(a.get(0, "attribute", nil))) {
		total = applyOperator("+", total, term)
	}
	return total
}

func uniqueFilter(v any, a arguments) any {
	key := newSortKey(a, 0)
	seen := new(Dict)
	for _, each := range listElements(v) {
		if k := key(each); seen.find(k) < 0 {
			seen.Set(k, each)
		}
	}
	return &List{Items: seen.values, isGenerator: true}
}

// replaceFalseWithEmpty lets the generator filters accept none, as Jinja2's do.
func replaceFalseWithEmpty(v any) any {
	if !isTruthy(v) {
		return newTuple()
	}
	return v
}

// mapFilter applies a filter to each item, or looks up an attribute of each.
func mapFilter(v any, a arguments) any {
	transform := newGetterWithDefault(a.get(keywordOnly, "attribute", nil), a.get(keywordOnly, "default", nil))
	if len(a.positional) > 0 {
		transform = func(each any) any { return applyFilter(asText(a.positional[0]).Value, each, a.skipPositional(1)) }
	}
	return &List{isGenerator: true, Items: mapElements(replaceFalseWithEmpty(v), transform)}
}

// newSelectFilter returns the filter select, reject, selectattr or rejectattr.
func newSelectFilter(keep, byAttribute bool) func(any, arguments) any {
	return func(v any, a arguments) any {
		get := newGetter(nil)
		if byAttribute {
			get = newGetter(a.getRequired(0, "attribute"))
			a = a.skipPositional(1)
		}
		return &List{isGenerator: true, Items: slices.DeleteFunc(slices.Clone(listElements(replaceFalseWithEmpty(v))), func(each any) bool {
			if len(a.positional) == 0 {
				return isTruthy(get(each)) != keep
			}
			return applyTest(asText(a.positional[0]).Value, get(each), a.skipPositional(1)) != keep
		})}
	}
}
