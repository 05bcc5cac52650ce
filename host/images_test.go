package main

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"image"
	"image/png"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/archhost/archhost/host/internal/model/safetensors"
	"github.com/archhost/archhost/internal/testenv"
)

func TestRunRejectsUnusableImages(t *testing.T) {
	path := filepath.Join(t.TempDir(), "notes.png")
	if err := os.WriteFile(path, []byte("text"), 0o600); err != nil {
		t.Fatal(err)
	}
	result := runCommand(t, newCommand(t, "run", "-m", "missing.gguf", "--image", path, "Describe it."))
	if result.code != 1 || !strings.Contains(result.stderr, "notes.png: the image is not a PNG") {
		t.Errorf("result is %+v, expected the image to be rejected before the model is opened", result)
	}
}

// newTinyVisionDirectory returns a one-layer SmolVLM with newTinyDirectory's chat template. An image has 4 placeholder tokens.
func newTinyVisionDirectory(t *testing.T) modelDirectory {
	const hiddenSize = 32
	square := []int{hiddenSize, hiddenSize}
	vector := []int{hiddenSize}
	const text, vision = "model.text_model.", "model.vision_model."
	shapes := map[string][]int{
		text + "embed_tokens.weight": {128, hiddenSize}, "lm_head.weight": {128, hiddenSize}, text + "norm.weight": vector,
		text + "layers.0.input_layernorm.weight": vector, text + "layers.0.post_attention_layernorm.weight": vector,
		vision + "embeddings.patch_embedding.weight": {hiddenSize, 3, 4, 4}, vision + "embeddings.patch_embedding.bias": vector,
		vision + "embeddings.position_embedding.weight":   {16, hiddenSize},
		"model.connector.modality_projection.proj.weight": {hiddenSize, 4 * hiddenSize},
	}
	for _, module := range strings.Fields("self_attn.q_proj self_attn.k_proj self_attn.v_proj self_attn.o_proj mlp.gate_proj mlp.up_proj mlp.down_proj") {
		shapes[text+"layers.0."+module+".weight"] = square
	}
	for _, module := range strings.Fields("self_attn.q_proj self_attn.k_proj self_attn.v_proj self_attn.out_proj mlp.fc1 mlp.fc2") {
		shapes[vision+"encoder.layers.0."+module+".weight"] = square
		shapes[vision+"encoder.layers.0."+module+".bias"] = vector
	}
	for _, module := range strings.Fields("encoder.layers.0.layer_norm1 encoder.layers.0.layer_norm2 post_layernorm") {
		shapes[vision+module+".weight"] = vector
		shapes[vision+module+".bias"] = vector
	}
	weights := safetensors.File{Tensors: map[string]safetensors.Tensor{}}
	for name, shape := range shapes {
		weights.Tensors[name] = safetensors.Tensor{Type: "F32", Shape: shape, Data: generateWeight(name, shape).Data()}
	}
	data, err := weights.Bytes()
	if err != nil {
		t.Fatal(err)
	}
	base := newTinyDirectory()
	return modelDirectory{
		"model.safetensors": data, "chat_template.jinja": base["chat_template.jinja"], "tokenizer_config.json": base["tokenizer_config.json"],
		"tokenizer.json": []byte(strings.NewReplacer(`"\u0003": 3`, `"<image>": 3`,
			`"added_tokens": [`, `"added_tokens": [{"id": 3, "content": "<image>", "special": true},`).Replace(string(base["tokenizer.json"]))),
		"config.json": fmt.Appendf(nil, `{"model_type": "idefics3", "scale_factor": 2, "text_config": %s, "vision_config": {
			"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 16, "patch_size": 4}}`, base["config.json"]),
		"preprocessor_config.json": []byte(`{"size": {"longest_edge": 16}, "max_image_size": {"longest_edge": 16},
			"image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]}`),
	}
}

// fetchImageLogprobs returns the top log probabilities of the first token after an image of one gray level.
func (s *server) fetchImageLogprobs(t *testing.T, level byte) string {
	source := image.NewGray(image.Rect(0, 0, 4, 4))
	source.Pix = bytes.Repeat([]byte{level}, len(source.Pix))
	var file bytes.Buffer
	if err := png.Encode(&file, source); err != nil {
		t.Fatal(err)
	}
	part := object{"type": "image_url", "image_url": "data:image/png;base64," + base64.StdEncoding.EncodeToString(file.Bytes())}
	response := s.fetchBody(t, "/v1/chat/completions", object{
		"messages":   []object{{"role": "user", "content": []object{part}}},
		"max_tokens": 1, "temperature": 0, "logprobs": true, "top_logprobs": 5, "cache_prompt": false,
	})
	return gjson.GetBytes(response, "choices.0.logprobs.content.0.top_logprobs").Raw
}

func TestConvertedModelTakesImages(t *testing.T) {
	directory := newTinyVisionDirectory(t).save(t)
	outputPath := filepath.Join(t.TempDir(), "out.gguf")
	projectorPath := filepath.Join(filepath.Dir(outputPath), "mmproj-out.gguf")
	getOutput(t, "convert", directory, outputPath, "--type", "f32")
	projector := readFile(t, projectorPath)

	t.Run("serve", func(t *testing.T) {
		expected := startServer(t, "-m", directory).fetchImageLogprobs(t, 0)
		converted := startServer(t, "-m", outputPath)
		if actual := converted.fetchImageLogprobs(t, 0); actual != expected {
			t.Errorf("the log probabilities are %s, expected those of the directory, %s", actual, expected)
		}
		if converted.fetchImageLogprobs(t, 255) == expected {
			t.Errorf("a black and a white image both have the log probabilities %q", expected)
		}
	})

	t.Run("a text model does not inherit the mmproj file", func(t *testing.T) {
		args := []string{"convert", newTinyDirectory().save(t), outputPath, "--force"}
		if result := runCommand(t, newCommand(t, args...)); result.code != 1 || !strings.Contains(result.stderr, projectorPath) {
			t.Errorf("result is %+v, expected an error that names %s", result, projectorPath)
		}
		getOutput(t, append(args, "--no-mmproj")...)
		if !bytes.Equal(readFile(t, projectorPath), projector) {
			t.Error("--no-mmproj changed the mmproj file")
		}
	})
}

const visionModel = "hf:HuggingFaceTB/SmolVLM-256M-Instruct"

// The expected answers come from tools/image_answers.py.
func TestSmolVLMAnswersEqualTransformers(t *testing.T) {
	testenv.RequireDownloads(t)
	if os.Getenv("ARCHHOST_TEST_LONG") == "" {
		t.Skip("takes minutes; set ARCHHOST_TEST_LONG=1")
	}
	stored, err := os.ReadFile("testdata/image_answers.json")
	if err != nil {
		t.Fatal(err)
	}
	type conversation struct {
		Name      string
		MaxTokens int `json:"max_tokens"`
		Turns     []struct {
			Content      []object
			PromptTokens int `json:"prompt_tokens"`
			Answer       string
		}
	}
	s := startServer(t, "-m", visionModel, "-c", "2048")
	t.Run("host run", func(t *testing.T) {
		turn := gjson.GetBytes(stored, `#(name=="text").turns.0`)
		_, encoded, _ := strings.Cut(turn.Get("content.0.image_url.url").Str, ",")
		file, err := base64.StdEncoding.DecodeString(encoded)
		path := filepath.Join(t.TempDir(), "text.png")
		if err := cmp.Or(err, os.WriteFile(path, file, 0o600)); err != nil {
			t.Fatal(err)
		}
		answer := getOutput(t, "run", "-m", visionModel, "--temp", "0", "--image", path, turn.Get("content.1.text").Str)
		if expected := turn.Get("answer").Str; strings.TrimSpace(answer) != strings.TrimSpace(expected) {
			t.Errorf("the answer is %q, expected %q", answer, expected)
		}
	})
	for _, c := range decodeJSON[[]conversation](t, string(stored)) {
		t.Run(c.Name, func(t *testing.T) {
			var messages []object
			for i, turn := range c.Turns {
				encodedBefore := s.sumMetric(t, "encoded_images_total")
				messages = append(messages, object{"role": "user", "content": turn.Content})
				response := s.generate(t, "/v1/chat/completions", object{"messages": messages, "temperature": 0, "max_tokens": c.MaxTokens})
				if len(response.Choices) != 1 {
					t.FailNow()
				}
				answer := response.Choices[0].Message.Content
				if strings.TrimSpace(answer) != strings.TrimSpace(turn.Answer) || response.Usage.Prompt != turn.PromptTokens {
					t.Errorf("turn %d: the answer to %d tokens is %q, expected %q to %d", i, response.Usage.Prompt, answer, turn.Answer, turn.PromptTokens)
				}
				if encodedCount := s.sumMetric(t, "encoded_images_total") - encodedBefore; (encodedCount > 0) != (i == 0) {
					t.Errorf("turn %d encoded %g images, expected only the first turn to encode any", i, encodedCount)
				}
				messages = append(messages, object{"role": "assistant", "content": strings.TrimSpace(turn.Answer)})
			}
		})
	}
}
