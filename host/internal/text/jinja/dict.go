package jinja

import "slices"

// Dict is Python's dict, which preserves insertion order. The zero value is empty.
type Dict struct {
	keys, values []any
	index        map[string]int // position + 1 of each string key; nil up to maxUnindexedKeys keys
}

const maxUnindexedKeys = 12

// find returns the index of key, or -1.
func (d *Dict) find(key any) int {
	if text, ok := key.(Text); ok {
		return d.findName(text.Value)
	}
	return slices.IndexFunc(d.keys, func(k any) bool { return isEqual(k, key) })
}

func (d *Dict) findName(name string) int {
	if d.index != nil {
		return d.index[name] - 1
	}
	for i, key := range d.keys {
		if text, ok := key.(Text); ok && text.Value == name {
			return i
		}
	}
	return -1
}

// Set adds or replaces an entry.
func (d *Dict) Set(key, value any) {
	if i := d.find(key); i >= 0 {
		d.values[i] = value
		return
	}
	d.keys = append(d.keys, key)
	d.values = append(d.values, value)
	if d.index == nil && len(d.keys) > maxUnindexedKeys {
		d.index = map[string]int{}
		for i := range d.keys {
			d.indexKey(i)
		}
	} else if d.index != nil {
		d.indexKey(len(d.keys) - 1)
	}
}

func (d *Dict) indexKey(i int) {
	if text, ok := d.keys[i].(Text); ok {
		d.index[text.Value] = i + 1
	}
}

func (d *Dict) listItems() *List {
	pairs := make([]any, len(d.keys))
	for i := range pairs {
		pairs[i] = newTuple(d.keys[i], d.values[i])
	}
	return &List{Items: pairs}
}

func (d *Dict) getMember(name string) any {
	if i := d.findName(name); i >= 0 {
		return d.values[i]
	}
	return undefined(name)
}

// update is Python's dict.update: it adds mappings, lists of pairs and keyword arguments.
func (d *Dict) update(a arguments) *Dict {
	for _, source := range a.positional {
		if other, ok := source.(*Dict); ok {
			source = other.listItems()
		}
		for _, entry := range listElements(source) {
			pair := unpackValues(entry, 2)
			d.Set(pair[0], pair[1])
		}
	}
	for _, b := range a.named {
		d.Set(NewTemplateText(b.name), b.value)
	}
	return d
}

// namespace is Jinja2's namespace object, whose attributes can be assigned from inner scopes.
type namespace struct{ Dict }
