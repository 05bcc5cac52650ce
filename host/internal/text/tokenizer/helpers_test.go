package tokenizer

import (
	"maps"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/internal/testenv"
)

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func runOracle(t testing.TB, args ...string) []byte {
	script := filepath.Join(testenv.FindRoot(t), "tools", "tokenizer_oracle.py")
	return testenv.Run(t, testenv.FindPython(t), append([]string{script}, args...)...)
}

var fetched = map[string]string{}

// fetchTokenizer returns a directory with a published model's tokenizer files.
func fetchTokenizer(t testing.TB, repo string) string {
	testenv.RequireDownloads(t)
	if fetched[repo] == "" {
		fetched[repo] = strings.TrimSpace(string(runOracle(t, "fetch", repo)))
	}
	return fetched[repo]
}

// withMetadata returns a copy of meta with changes applied under tokenizer.ggml. A nil value deletes the key.
func withMetadata(meta, changes abi.Metadata) abi.Metadata {
	meta = maps.Clone(meta)
	for key, value := range changes {
		meta[keyPrefix+key] = value
		if value == nil {
			delete(meta, keyPrefix+key)
		}
	}
	return meta
}

// The special tokens of newByteLevelMetadata.
const (
	tinyBOS int32 = 256 + iota
	tinyStart
	tinyEnd
	tinyThink
)

// newByteLevelMetadata returns a byte-level vocabulary in which a byte's id is its value.
func newByteLevelMetadata(merges ...string) abi.Metadata {
	var tokens []string
	var types []int64
	for _, r := range byteRunes {
		tokens = append(tokens, string(r))
		types = append(types, 1)
	}
	tokens = append(tokens, "<s>", "<|im_start|>", "<|im_end|>", "<think>")
	types = append(types, 3, 3, 3, 4)
	for _, merge := range merges {
		tokens = append(tokens, strings.ReplaceAll(merge, " ", ""))
		types = append(types, 1)
	}
	return withMetadata(abi.Metadata{}, abi.Metadata{
		"model": "gpt2", "pre": "dbrx", "tokens": tokens, "token_type": types, "merges": merges,
		"bos_token_id": int64(tinyBOS), "eos_token_id": int64(tinyEnd),
	})
}

var fragments = strings.Split("the| The|THE| of|ing|don't|I'LL|we'Ve|'s|'|''re| |  |   |\t|\n|\n\n|\r\n| \n |\u00a0|\u3000|\u2028|\u0085|"+
	"0|42|2026|1234567|٣٤|½|.|...|,| (|){|=>|_|$5|\\|\"|—|。|、|！|“|café|cafe\u0301|\u0301|Ünï|İ|ß|ΟΔΟΣ|ǅ|ﬁ|Ａｂ|㎏|"+
	"привет| Мир|你好|世界|𠀀|こんにちは|ｶﾞ|한국어|\u1112\u1161|हिन्दी| नमस्ते|ภาษาไทย|مرحبا|שָׁלוֹם|😀|👨\u200d👩\u200d👧|🇯🇵|❤\ufe0f|\u200b|\ufeff|\ufffd|\x00|\x04|\x7f|"+
	"func main() {|snake_case|camelCase|http://a.b/c?d=e|aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa", "|")

// generateTexts returns seeded random texts in many scripts, built from fragments and extra.
func generateTexts(count int, extra ...string) []string {
	random := rand.New(rand.NewPCG(1, 2))
	pool := append(extra, fragments...)
	texts := []string{"What is the capital of France?", "Paris is."}
	for len(texts) < count {
		var text strings.Builder
		for range random.IntN(24) {
			text.WriteString(strings.Repeat(pool[random.IntN(len(pool))], 1+random.IntN(9)/7*random.IntN(4)))
		}
		texts = append(texts, text.String())
	}
	return texts
}
