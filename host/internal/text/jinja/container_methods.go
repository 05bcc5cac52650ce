package jinja

import "slices"

// The sandbox of transformers rejects methods that mutate a list or dict, but templates written for llama.cpp
// use them.

func findDictMethod(d *Dict, name string) function {
	switch name {
	case "items":
		return func(arguments) any { return d.listItems() }
	case "keys":
		return func(arguments) any { return &List{Items: slices.Clone(d.keys)} }
	case "values":
		return func(arguments) any { return &List{Items: slices.Clone(d.values)} }
	case "get":
		return func(a arguments) any {
			if i := d.find(a.getRequired(0, "key")); i >= 0 {
				return d.values[i]
			}
			return a.get(1, "default", nil)
		}
	case "copy":
		return func(arguments) any { return new(Dict).update(arguments{positional: []any{d}}) }
	case "update":
		return func(a arguments) any {
			d.update(a)
			return nil
		}
	}
	return nil
}

func findListMethod(l *List, name string) function {
	switch name {
	case "append":
		return func(a arguments) any {
			l.Items = append(l.Items, a.getRequired(0, "item"))
			return nil
		}
	case "extend":
		return func(a arguments) any {
			l.Items = append(l.Items, listElements(a.getRequired(0, "items"))...)
			checkListSize(len(l.Items))
			return nil
		}
	case "pop":
		return func(a arguments) any {
			i := asInt(a.get(0, "index", int64(-1)))
			if i < 0 {
				i += len(l.Items)
			}
			if i < 0 || i >= len(l.Items) {
				fail("pop index is out of range for a list of %d items", len(l.Items))
			}
			popped := l.Items[i]
			l.Items = slices.Concat(l.Items[:i], l.Items[i+1:])
			return popped
		}
	}
	return nil
}
