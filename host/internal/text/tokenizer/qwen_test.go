package tokenizer

import (
	"os"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/internal/testenv"
)

// Qwen's client library ships the vocabulary in tiktoken's format.
func TestQwen2Fixture(t *testing.T) {
	const locate = `from importlib.metadata import distribution
print(distribution("dashscope").locate_file("dashscope/resources/qwen.tiktoken"), end="")`
	file := must(os.ReadFile(string(testenv.Run(t, testenv.FindPython(t), "-c", locate))))(t)

	tokens, _, merges, err := parseTiktoken(string(file))
	if err != nil {
		t.Fatal(err)
	}
	checkFixture(t, "qwen2", withMetadata(abi.Metadata{}, abi.Metadata{"model": "gpt2", "pre": "qwen2", "tokens": tokens, "merges": merges}))
}
