package main

import (
	"encoding/json"
	"encoding/xml"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/internal/testenv"
)

// checkPluginTutorial continues in the directory in which the commands of docs/plugins.md ran.
func checkPluginTutorial(t *testing.T, s shell) {
	svgText, err := os.ReadFile(filepath.Join(s.dir, "mine.svg"))
	var svg struct {
		Texts []string `xml:"text"`
	}
	err = errors.Join(err, xml.Unmarshal(svgText, &svg))
	if err != nil || !strings.Contains(strings.Join(svg.Texts, "\n"), "blk.1.attn_q_norm.weight") {
		t.Errorf("the SVG lacks the new weight: %v\n%s", err, svgText)
	}
	s.run(t, "host plugin check mine.exe", "host: mine.exe: this executable is not trusted")
	s.run(t, `host plugin trust mine.exe
		host plugin graph mine.exe --json > process.json
		host plugin graph plugins/mine.wasm --json | cmp - process.json`, "")
	s.run(t, "sed -i 's/h, intermediateSize), b/h, d.Width), b/' mine/model.go; host plugin build mine -o bad.wasm; host plugin check bad.wasm",
		"host: plugin mine (bad.wasm): model.go:39: …width=64…intermediate_size=96")
	s.run(t, "echo oops >> mine/model.go; host plugin build mine -o bad.wasm", "model.go:…syntax error\nhost: go build in")
}

// checkCExample compares the example plugin in C with transformers.
func checkCExample(t *testing.T, s shell) {
	testenv.FindPython(t)
	s.run(t, `host plugin new scripts --arch unused
python -c '
import runpy, torch, transformers
torch.manual_seed(0)
transformers.OlmoForCausalLM(transformers.OlmoConfig(
    vocab_size=60, hidden_size=48, intermediate_size=40, num_hidden_layers=2, num_attention_heads=4, num_key_value_heads=2,
    clip_qkv=1.5, rope_theta=500.0, initializer_range=0.15, eos_token_id=2)).save_pretrained("model")
runpy.run_path("scripts/dump_activations.py", run_name="__main__")' model dump.safetensors --tokens 5 9 33 1 7 7 50
host plugin diff olmo.wasm -m model -a dump.safetensors --device cpu`, "blk.1 … ok\nlogits … ok")
	s.run(t, "cp olmo.wasm model/; host inspect model", "model/olmo.wasm")
}

func TestPluginCommandErrors(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	for script, expected := range map[string]string{
		"mkdir full; touch full/notes; host plugin new full --arch a":     "host: full is not empty",
		"host plugin new a --arch 'a\"b'":                                 "host: the name",
		"host plugin build . -o a.wasm":                                   "host: … is not a Go module",
		"host plugin build . -o a":                                        "host: the name of a wasm plugin ends in .wasm",
		"host plugin check absent.wasm":                                   "host: absent.wasm: …no such file",
		"host plugin check built-in --arch absent":                        `host: built-in has no architecture "absent"; it has …llama`,
		"touch kept; host plugin check built-in --arch llama --save kept": "host: kept exists",
		"host plugin check built-in --arch llama --device absent":         `host: llama on absent: "absent" is not auto`,
		"host plugin graph built-in":                                      "host: built-in has several architectures",
		"touch b.wasm; host plugin trust b.wasm":                          "host: b.wasm runs in the sandbox",
		"echo text > dump; host plugin diff built-in -m m.gguf -a dump":   "host: dump: ",
		"host plugin list --plugins absent":                               "host: plugin directory: …no such file",
	} {
		s.run(t, script, expected)
	}
	s.run(t, "host plugin check built-in --device cpu", "qwen35moe: valid\nbert: valid")
}

func TestExamplesOfTheWireFormat(t *testing.T) {
	requests := 0
	responses := 0
	for _, b := range readPage(t, "docs/abi.md").blocks {
		if b.language != "json" || !strings.Contains(b.text, `"abi"`) {
			continue
		}
		decoder := json.NewDecoder(strings.NewReader(b.text))
		decoder.DisallowUnknownFields()
		if decoder.Decode(new(abi.Request)) == nil {
			requests++
		} else if _, err := abi.DecodeResponse([]byte(b.text)); err != nil {
			t.Errorf("%s: %v", b.text, err)
		} else {
			responses++
		}
	}
	if requests != 2 || responses != 3 {
		t.Errorf("found %d requests and %d responses, expected 2 and 3", requests, responses)
	}
}
