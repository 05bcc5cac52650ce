package jinja

// getAttribute evaluates v.name: a method if there is one, else an item.
func getAttribute(v any, name string) any {
	switch v := v.(type) {
	case *Dict:
		if method := findDictMethod(v, name); method != nil {
			return method
		}
		return v.getMember(name)
	case *namespace:
		return v.getMember(name)
	case *loopState:
		return v.getAttribute(name)
	case Text:
		if method, ok := textMethods[name]; ok {
			return function(func(a arguments) any { return method(v, a) })
		}
	case *List:
		if method := findListMethod(v, name); method != nil {
			return method
		}
	case undefined:
		v.fail()
	}
	return undefined(name)
}

// getItem evaluates v[key]: an item if there is one, else a method.
func getItem(v, key any) any {
	if d, ok := v.(*Dict); ok {
		if i := d.find(key); i >= 0 {
			return d.values[i]
		}
	} else if index, ok := getInteger(key); ok && (is[*List](v) || is[Text](v)) {
		size := int64(getLength(v))
		if index < 0 {
			index += size
		}
		switch {
		case index < 0 || index >= size:
		case is[Text](v):
			return getSlice(v, index, index+1, nil)
		default:
			return v.(*List).Items[index]
		}
	}
	if name, ok := key.(Text); ok && len(name.Inputs) == 0 {
		return getAttribute(v, name.Value)
	}
	return getAttribute(v, "item") // a key from the input must not appear in an error message
}

// getSlice evaluates v[start:stop:stride]. Each of the three may be nil.
func getSlice(v, start, stop, stride any) any {
	if is[*Dict](v) || is[undefined](v) {
		fail("cannot slice %s", describeType(v))
	}
	size := getLength(v)
	step := 1
	if stride != nil {
		step = asInt(stride)
		if step == 0 {
			fail("a slice cannot have a step of zero")
		}
	}
	low := 0
	high := size
	if step < 0 {
		low = -1
		high = size - 1
	}
	bound := func(value any, fallback int) int {
		if value == nil {
			return fallback
		}
		i := asInt(value)
		if i < 0 {
			i += size
		}
		return min(max(i, low), high)
	}
	from := bound(start, low)
	to := bound(stop, high)
	if step < 0 {
		from = bound(start, high)
		to = bound(stop, low)
	}
	if text, ok := v.(Text); ok && step == 1 {
		return text.Slice(findByteOffset(text.Value, from), findByteOffset(text.Value, max(from, to)))
	}
	var selected []any
	items := listElements(v)
	for i := from; i >= 0 && (step > 0 && i < to || step < 0 && i > to); i += step {
		selected = append(selected, items[i])
	}
	if list, ok := v.(*List); ok {
		return &List{Items: selected, isTuple: list.isTuple}
	}
	return Join(Text{}, selected)
}
