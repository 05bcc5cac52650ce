package tokenizer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// newSplitter returns the stage that runs the pre-tokenizers in order, and passes each piece to last.
func newSplitter(components []component, last stage) (stage, error) {
	next := last
	// With a prefix on the first word only, a piece's ids depend on its position.
	positionIndependent := !slices.ContainsFunc(components, func(c component) bool { return c.getPrefixRule() == prefixFirst })
	for i, c := range slices.Backward(components) {
		// A cache right after the pass that splits words also saves the later passes. In a long list, such as
		// that of deepseek-llm, that is the second pass.
		splitsWords := c.Type == "WhitespaceSplit" || i == 1 && len(components) > 3
		if positionIndependent && splitsWords && i+1 < len(components) {
			next = withCache(uint8(i+1), next)
		}
		var err error
		next, err = c.newStage(next)
		if err != nil {
			return nil, err
		}
	}
	return next, nil
}

func (c component) newStage(next stage) (stage, error) {
	switch c.Type {
	case "Split":
		find, err := c.Pattern.newFinder()
		if err != nil {
			return nil, err
		}
		return c.newSplitStage(find, next)
	case "Punctuation":
		return c.newSplitStage(newClassFinder(punctuation, 1), next)
	case "Digits":
		if c.IndividualDigits {
			return isolateMatches(newClassFinder(number, 1), next), nil
		}
		return isolateMatches(newClassFinder(number, unbounded), next), nil
	case "WhitespaceSplit":
		return removeMatches(newClassFinder(space, unbounded), next), nil
	case "Whitespace":
		find, err := pattern{Regex: `\w+|[^\w\s]+`}.newFinder()
		return splitAtMatches(find, discard, next), err
	case "BertPreTokenizer":
		return removeMatches(newClassFinder(space, unbounded), isolateMatches(newClassFinder(punctuation, 1), next)), nil
	case "ByteLevel":
		if isTrueOrUnset(c.UseRegex) {
			next = isolateMatches(findGPT2, next)
		}
		if isTrueOrUnset(c.AddPrefixSpace) {
			next = withPrefix(" ", prefixAlways, next)
		}
		return next, nil
	case "Metaspace":
		if c.Replacement != metaspace {
			return nil, fmt.Errorf("the Metaspace replacement %q is not supported", c.Replacement)
		}
		if isTrueOrUnset(c.Split) {
			next = mergeWithNext(newLiteralFinder(metaspace), next)
		}
		next = withPrefix(metaspace, c.getPrefixRule(), next)
		return func(e *encoder, text string) { next(e, strings.ReplaceAll(text, " ", metaspace)) }, nil
	}
	return nil, fmt.Errorf("the pre-tokenizer %q is not supported", c.Type)
}

func (c component) newSplitStage(find finder, next stage) (stage, error) {
	switch behavior := cmp.Or(c.Behavior, "Isolated"); {
	case behavior == "Isolated":
		return isolateMatches(find, next), nil
	case behavior == "Removed" && c.Invert:
		return splitAtMatches(find, discard, next), nil
	case c.Invert:
		return nil, fmt.Errorf("an inverted split with the behavior %q is not supported", behavior)
	case behavior == "Removed":
		return removeMatches(find, next), nil
	case behavior == "Contiguous":
		return isolateMatches(mergeContiguous(find), next), nil
	case behavior == "MergedWithNext":
		return mergeWithNext(find, next), nil
	case behavior == "MergedWithPrevious":
		return mergeWithPrevious(find, next), nil
	default:
		return nil, fmt.Errorf("the split behavior %q is not supported", behavior)
	}
}

// discard drops a piece. The next piece is then not at the start of the text.
func discard(e *encoder, _ string) { e.atStart = false }

func isolateMatches(find finder, next stage) stage { return splitAtMatches(find, next, next) }

func removeMatches(find finder, next stage) stage { return splitAtMatches(find, next, discard) }

// splitAtMatches passes each match to matched and the text between matches to between, in order. Neither
// receives empty text.
func splitAtMatches(find finder, between, matched stage) stage {
	return func(e *encoder, text string) {
		for base := len(e.matches); text != ""; {
			scanned := find(e, text)
			offset := 0
			for i, top := base, len(e.matches); i < top; i++ {
				m := e.matches[i] // later stages may reallocate the stack
				if m.start > offset {
					between(e, text[offset:m.start])
				}
				if m.end > m.start {
					matched(e, text[m.start:m.end])
				}
				offset = m.end
			}
			e.matches = e.matches[:base]
			if offset < scanned {
				between(e, text[offset:scanned])
			}
			text = text[scanned:]
		}
	}
}

// mergeWithNext extends each match over the text that follows it (MergedWithNext).
func mergeWithNext(find finder, next stage) stage {
	return isolateMatches(func(e *encoder, text string) int {
		base := len(e.matches)
		findAll(find, e, text)
		for i, end := len(e.matches)-1, len(text); i >= base; i-- {
			e.matches[i].end = end
			end = e.matches[i].start
		}
		return len(text)
	}, next)
}

// mergeWithPrevious extends each match over the text before it (MergedWithPrevious).
func mergeWithPrevious(find finder, next stage) stage {
	return isolateMatches(func(e *encoder, text string) int {
		base := len(e.matches)
		findAll(find, e, text)
		for i, start := base, 0; i < len(e.matches); i++ {
			e.matches[i].start = start
			start = e.matches[i].end
		}
		return len(text)
	}, next)
}

// mergeContiguous merges adjacent matches (Contiguous).
func mergeContiguous(find finder) finder {
	return func(e *encoder, text string) int {
		base := len(e.matches)
		findAll(find, e, text)
		merged := e.matches[:base]
		for _, m := range e.matches[base:] {
			if last := len(merged) - 1; last >= base && merged[last].end == m.start {
				merged[last].end = m.end
			} else {
				merged = append(merged, m)
			}
		}
		e.matches = merged
		return len(text)
	}
}

// withPrefix prepends prefix to the pieces that rule selects, unless they already start with it.
func withPrefix(prefix string, rule prefixRule, next stage) stage {
	return func(e *encoder, text string) {
		if (rule == prefixAlways || rule == prefixFirst && e.atStart) && !e.skipPrefix && !strings.HasPrefix(text, prefix) {
			text = prefix + text
		}
		e.atStart = false
		e.skipPrefix = false
		next(e, text)
	}
}
