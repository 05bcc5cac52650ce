package tokenizer

import "slices"

// probeText is split differently by any two built-in pre-tokenizers with different patterns.
const probeText = "It's WE'LL (goOn)\t1234567 x   89 a\u0301b $5.25;\n\n  二〇二六年。 हिन्दी かな,ok_1 !\r\n  " +
	"a\u200cb I'dx x`y 12345z.\n/ 한국 ㄅㄆa漢 ไทย٣٤٥٦ -- a b\n\n\n?!\n\n     c  \n" + "d       e"

// findNearestPreTokenizer returns the name of the built-in pre-tokenizer that splits most like p. Only other
// readers of a converted file use the name; this package uses the stored pipeline.
func findNearestPreTokenizer(p *pipeline) (string, error) {
	expected, err := splitProbeText(p.PreTokenizers)
	if err != nil {
		return "", err
	}
	name := ""
	minDistance := 0
	for _, pre := range preTokenizers {
		if pre.hasFlag(mergesCharacters) || pre.normalizers != nil {
			continue
		}
		got, err := splitProbeText(pre.listComponents())
		if err != nil {
			return "", err
		}
		distance := 2 * (countMissing(expected, got) + countMissing(got, expected))
		if pre.hasFlag(ignoresMerges) != p.IgnoreMerges { // only breaks a tie
			distance++
		}
		if name == "" || distance < minDistance {
			name = pre.listNames()[0]
			minDistance = distance
		}
		if distance == 0 {
			break
		}
	}
	return name, nil
}

// splitProbeText returns the pieces of probeText.
func splitProbeText(components []component) (pieces []string, err error) {
	var seen []string // a piece's id is its index here, so cached pieces are recovered too
	split, err := newSplitter(components, func(e *encoder, piece string) {
		e.ids = append(e.ids, int32(len(seen)))
		seen = append(seen, piece)
	})
	if err != nil {
		return nil, err
	}
	e := new(encoder)
	e.reset(len(probeText))
	defer e.timer.stop()
	split(e, probeText)
	for _, id := range e.ids {
		pieces = append(pieces, seen[id])
	}
	return pieces, e.err
}

func countMissing(pieces, from []string) (count int) {
	for _, piece := range pieces {
		if !slices.Contains(from, piece) {
			count++
		}
	}
	return count
}
