package server

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"image"
	"image/png"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/server/api"
)

// startVisionServer serves a tiny Mistral 3, which has one token for each 8×8 pixels and no image larger than 64×64.
func startVisionServer(t *testing.T) *fixture {
	const controlType = 3
	metadata := buildTokenizerMetadata(agentTemplate)
	metadata["tokenizer.ggml.tokens"] = append(metadata["tokenizer.ggml.tokens"].([]string), "[IMG]", "[IMG_BREAK]", "[IMG_END]")
	metadata["tokenizer.ggml.token_type"] = append(metadata["tokenizer.ggml.token_type"].([]int64), controlType, controlType, controlType)
	encoderKeys := abi.Metadata{"clip.has_vision_encoder": true, "clip.projector_type": "pixtral"}
	for key, value := range (abi.Metadata{
		"patch_size": int64(4), "spatial_merge_size": int64(2), "image_size": int64(64), "block_count": int64(1),
		"embedding_length": int64(32), "feed_forward_length": int64(32), "attention.head_count": int64(1),
		"attention.layer_norm_epsilon": 1e-5, "image_mean": []float64{0.5, 0.5, 0.5}, "image_std": []float64{0.5, 0.5, 0.5},
	}) {
		encoderKeys["clip.vision."+key] = value
	}
	return startServerForFiles(t, 512, writeTinyModel(t, "mistral3", metadata, encoderKeys))
}

// encodePNG returns an uncompressed file whose pixels depend on seed.
func encodePNG(width, height, seed int) []byte {
	m := image.NewGray(image.Rect(0, 0, width, height))
	for i := range m.Pix {
		m.Pix[i] = uint8(i * seed)
	}
	var buffer bytes.Buffer
	must(0, (&png.Encoder{CompressionLevel: png.NoCompression}).Encode(&buffer, m))
	return buffer.Bytes()
}

// imageAPI has the format strings of an API's image part, and of its messages for a list of parts.
type imageAPI struct{ path, messagesField, imagePart, toolResult, promptTokensPath string }

var imageAPIs = []imageAPI{
	{
		chatPath, "messages", `{"type":"image_url","image_url":{"url":"data:image/png;base64,%s","detail":"low"}}`,
		`{"role":"tool","tool_call_id":"1","content":[%s]}`, "usage.prompt_tokens",
	},
	{
		"/v1/responses", "input", `{"type":"input_image","image_url":"data:image/jpeg;base64,%s"}`,
		`{"type":"function_call_output","call_id":"1","output":[%s]}`, "usage.input_tokens",
	},
	{
		"/v1/messages/count_tokens", "messages", `{"type":"image","source":{"type":"base64","media_type":"image/png","data":"%s"}}`,
		`{"role":"user","content":[{"type":"tool_result","tool_use_id":"1","content":[%s]}]}`, "input_tokens",
	},
}

func (a imageAPI) formatImage(file []byte) string {
	return fmt.Sprintf(a.imagePart, base64.StdEncoding.EncodeToString(file))
}

func (a imageAPI) formatBody(messages ...string) string {
	return fmt.Sprintf(`{"max_tokens":1,"temperature":0,"top_logprobs":5,%q:[%s]}`, a.messagesField, strings.Join(messages, ","))
}

func formatUserMessage(parts ...string) string {
	return `{"role":"user","content":[` + strings.Join(parts, ",") + `]}`
}

const textPart = `{"type":"text","text":"hi"}`

func TestImageInput(t *testing.T) {
	f := startVisionServer(t)
	chat := imageAPIs[0]

	t.Run("modality", func(t *testing.T) {
		assertEqual(t, f.sendOK("/props", "").get("modalities.vision").Bool(), true)
		assertEqual(t, f.sendOK("/v1/models", "").get("data.0.architecture.input_modalities").Value(), list("text", "image"))
	})

	t.Run("usage", func(t *testing.T) {
		const imageTokenCount = 2 * (3 + 1) // each of two rows has three placeholders and a separator
		for _, a := range imageAPIs {
			part := a.formatImage(encodePNG(24, 16, 1))
			countTokens := func(message string) int64 {
				return f.sendOK(a.path, a.formatBody(message)).get(a.promptTokensPath).Int()
			}
			assertEqual(t, countTokens(formatUserMessage(part, textPart, part))-countTokens(formatUserMessage(textPart)), 2*imageTokenCount)
			assertEqual(t, countTokens(fmt.Sprintf(a.toolResult, part))-countTokens(fmt.Sprintf(a.toolResult, "")), imageTokenCount)
		}
	})

	t.Run("text is no placeholder", func(t *testing.T) {
		countTokens := func(text string) int64 {
			message := formatUserMessage(chat.formatImage(encodePNG(8, 8, 1)), `{"type":"text","text":"`+text+`"}`)
			return f.sendOK(chatPath, chat.formatBody(`{"role":"system","content":"`+text+`"}`, message)).get(chat.promptTokensPath).Int()
		}
		assertEqual(t, countTokens("[IMG][IMG_END]"), countTokens("[XXX][XXX_XXX]"))
	})

	t.Run("cache", func(t *testing.T) {
		const logprobs = "choices.0.logprobs.content.0.top_logprobs"
		question := formatUserMessage(textPart, chat.formatImage(encodePNG(64, 64, 3)))
		encodedBefore := f.getStats().EncodedImages
		first := f.sendOK(chatPath, chat.formatBody(question))
		second := f.sendOK(chatPath, chat.formatBody(question, `{"role":"assistant","content":"A"}`, formatUserMessage(textPart)))
		assertEqual(t, f.getStats().EncodedImages-encodedBefore, 1)
		if cached := second.get("usage.prompt_tokens_details.cached_tokens").Int(); cached < 8*9 {
			t.Errorf("the second turn has %d cached tokens, fewer than its image has", cached)
		}
		other := f.sendOK(chatPath, chat.formatBody(formatUserMessage(textPart, chat.formatImage(encodePNG(64, 64, 5)))))
		if other.get(logprobs).Raw == first.get(logprobs).Raw {
			t.Error("two images of one size have the same log probabilities")
		}
		// The file is known to be valid, so only the engine's request decodes it.
		uncached := f.sendOK(chatPath, `{"cache_prompt":false,`+chat.formatBody(question)[1:])
		assertEqual(t, uncached.get(logprobs+".#.token").Raw, first.get(logprobs+".#.token").Raw)
	})

	t.Run("errors", func(t *testing.T) {
		valid := encodePNG(64, 64, 7)
		for part, expected := range map[string]string{
			chat.formatImage(valid[:len(valid)/2]):                            "messages[0].content[1]: the PNG image cannot be decoded",
			chat.formatImage([]byte("%PDF-1.7")):                              "messages[0].content[1]: the image is not a PNG",
			chat.formatImage(encodePNG(40_000, 1, 1)):                         "messages[0].content[1]: the PNG image has 40000x1 pixels",
			fmt.Sprintf(chat.imagePart, "a*b"):                                "messages[0].content[1]: the image has illegal base64",
			`{"type":"image_url","image_url":{"url":"` + f.url + `/health"}}`: "fetches no URL",
			`{"type":"image_url","image_url":"images_test.go"}`:               "fetches no URL",
			strings.Repeat(chat.formatImage(valid)+",", 8) + textPart:         "context_length_exceeded",
		} {
			result := f.send(chatPath, chat.formatBody(formatUserMessage(textPart, part)))
			assertEqual(t, result.status, http.StatusBadRequest)
			assertContains(t, result.body, expected)
		}
		result := f.send(chatPath, chat.formatBody(`{"role":"system","content":[`+chat.formatImage(valid)+`]}`))
		assertContains(t, result.body, "only in user messages and tool results")
	})

	t.Run("total pixel limit", func(t *testing.T) {
		const header = "GIF89a\x00\x20\x00\x20\x00\x00\x00" // 8,192×8,192 pixels
		parts := slices.Repeat([]string{chat.formatImage([]byte(header))}, 33)
		result := f.send(chatPath, chat.formatBody(formatUserMessage(parts...)))
		assertEqual(t, result.status, http.StatusBadRequest)
		assertContains(t, result.body, "messages[0].content[32]: the images up to this one have 2214592512 pixels")
	})

	t.Run("body limit", func(t *testing.T) {
		message := formatUserMessage(chat.formatImage(encodePNG(api.MaxBodyBytes/2048, 2048, 1)))
		f.sendOK(chatPath, chat.formatBody(message))
		padded := `{"data":"` + strings.Repeat("x", api.MaxBodyBytes) + `",` + chat.formatBody(formatUserMessage(textPart))[1:]
		assertEqual(t, f.send(chatPath, padded).status, http.StatusRequestEntityTooLarge)
	})

	t.Run("budget", func(t *testing.T) {
		f.waitUntil("the budget is released", func() bool { return f.server.Budget.UsedBytes() == 0 })
		for _, byteCount := range []int{api.MaxRequestImageMemory, api.MaxTotalImageMemory - api.MaxRequestImageMemory - 1<<20} {
			reservation := f.server.Budget.NewReservation()
			defer reservation.Release()
			must(0, reservation.GrowImages(byteCount))
		}
		// The file fits the remaining MiB, and its pixels do not.
		body := chat.formatBody(formatUserMessage(chat.formatImage(encodePNG(500, 500, 1))))
		assertEqual(t, f.send(chatPath, body).status, http.StatusTooManyRequests)
		f.sendOK(chatPath, chat.formatBody(formatUserMessage(chat.formatImage(encodePNG(50, 50, 1)))))
	})
}

func TestTextOnlyModelGetsANoteForEarlierImages(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	const note = "[Image omitted: this model cannot see images.]"
	assertEqual(t, f.sendOK("/props", "").get("modalities.vision").Bool(), false)
	for _, a := range imageAPIs {
		path := strings.TrimSuffix(a.path, "/count_tokens")
		part := a.formatImage([]byte(a.path)) // never decoded
		question := formatUserMessage(textPart, part)
		assertEqual(t, f.send(path, a.formatBody(question)).status, http.StatusBadRequest)
		f.sendOK(path, a.formatBody(question, `{"role":"assistant","content":"`+path+`"}`, formatUserMessage(textPart)))
		assertContains(t, f.getLastPrompt(), "user:hi\n"+note+"<|im_end|>")
		f.sendOK(path, a.formatBody(`{"role":"user","content":"`+path+`"}`, fmt.Sprintf(a.toolResult, part+","+textPart)))
		assertContains(t, f.getLastPrompt(), note+"\nhi")
	}
}
