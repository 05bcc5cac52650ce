package tokenizer

import (
	"fmt"
	"regexp"
)

// escapeSequence includes the braces of \x{3000}, which are not a quantifier.
const escapeSequence = `\\x\{\w*\}|\\.`

// The regexes of tokenizer.json use Oniguruma's syntax. regexp2 accepts the following constructs but interprets
// them differently.
var (
	// In Oniguruma x{1,3}+ repeats x{1,3}, which equals x+. In regexp2 it is possessive.
	repeatedRange = regexp.MustCompile(escapeSequence + `|\{1,\d*\}\+`)
	// Any other repeated quantifier; x{2}?, which is optional and not lazy; x{,2}; a nested character class; and
	// the flag m, which lets a dot match a newline.
	unsupportedSyntax = regexp.MustCompile(`\{\d+,?\d*\}\+|\{\d+\}\?|\{,\d+\}|\[[^\]]*\[|\(\?[a-z]*m`)
	// The intersection with a negated class, [a&&[^b]], is the subtraction [a-[b]] in regexp2.
	negatedIntersection = regexp.MustCompile(`&&\[\^((?:\\p\{\w+\})+)\]\]`)
	escaped             = regexp.MustCompile(escapeSequence)
)

// adaptPatterns rewrites regexes for regexp2, or rejects them.
func adaptPatterns(components []component) error {
	for i := range components {
		regex := &components[i].Pattern.Regex
		*regex = repeatedRange.ReplaceAllStringFunc(*regex, func(found string) string {
			if found[0] == '\\' {
				return found
			}
			return "+"
		})
		if unsupportedSyntax.MatchString(escaped.ReplaceAllString(negatedIntersection.ReplaceAllString(*regex, "]"), "_")) {
			return fmt.Errorf("the pattern %.80q has a nested class, the flag m or a quantifier such as {2}+, {2}? or {,2}, which is not supported", *regex)
		}
		*regex = negatedIntersection.ReplaceAllString(*regex, "-[$1]]")
	}
	return nil
}
