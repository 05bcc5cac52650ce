// Package plugins lists the built-in architectures. The host runs them from the wasm bundle, like
// any other plugin; tests may call them directly.
package plugins

import (
	"github.com/archhost/archhost/plugins/bailingmoe3"
	"github.com/archhost/archhost/plugins/bert"
	"github.com/archhost/archhost/plugins/cohere2"
	"github.com/archhost/archhost/plugins/deepseek2"
	"github.com/archhost/archhost/plugins/flint"
	"github.com/archhost/archhost/plugins/gemma"
	"github.com/archhost/archhost/plugins/gemma4"
	"github.com/archhost/archhost/plugins/glm4"
	"github.com/archhost/archhost/plugins/gpt2"
	"github.com/archhost/archhost/plugins/gptoss"
	"github.com/archhost/archhost/plugins/granite"
	"github.com/archhost/archhost/plugins/inkling"
	"github.com/archhost/archhost/plugins/kimilinear"
	"github.com/archhost/archhost/plugins/laguna"
	"github.com/archhost/archhost/plugins/lfm2"
	"github.com/archhost/archhost/plugins/llama"
	"github.com/archhost/archhost/plugins/llama4"
	"github.com/archhost/archhost/plugins/mamba2"
	"github.com/archhost/archhost/plugins/minicpm"
	"github.com/archhost/archhost/plugins/minimax"
	"github.com/archhost/archhost/plugins/mistral3"
	"github.com/archhost/archhost/plugins/modernbert"
	"github.com/archhost/archhost/plugins/museglimmer"
	"github.com/archhost/archhost/plugins/nemotronh"
	"github.com/archhost/archhost/plugins/olmo"
	"github.com/archhost/archhost/plugins/phi3"
	"github.com/archhost/archhost/plugins/qwen2"
	"github.com/archhost/archhost/plugins/qwen35moe"
	"github.com/archhost/archhost/plugins/qwen3moe"
	"github.com/archhost/archhost/plugins/seedoss"
	"github.com/archhost/archhost/plugins/smollm3"
	"github.com/archhost/archhost/plugins/starcoder2"
	"github.com/archhost/archhost/plugins/zamba"
	"github.com/archhost/archhost/plugins/zaya"
	"github.com/archhost/archhost/sdk"
)

//go:generate go run ./bundle/generate bundle/bundle.zip

// All returns the built-in architectures.
func All() []sdk.Arch {
	return []sdk.Arch{
		// Decoders with attention in every layer.
		llama.Arch, llama4.Arch, mistral3.Arch, smollm3.Arch, minicpm.Arch,
		qwen2.Arch, qwen2.MoE, qwen3moe.Dense, qwen3moe.Arch, qwen3moe.VL, qwen3moe.VLMoE,
		gemma.Gemma2, gemma.Gemma3, gemma4.Gemma3n, gemma4.Arch,
		gpt2.Arch, gptoss.Arch, granite.Dense, granite.MoE, olmo.Dense, olmo.MoE, phi3.Arch,
		glm4.Dense, glm4.MoE, minimax.M2, museglimmer.Arch, flint.Arch, laguna.Arch,
		cohere2.Arch, seedoss.Arch, starcoder2.Arch, zaya.Arch, inkling.Loop,

		// Latent and sparse attention.
		deepseek2.Arch, deepseek2.V32, deepseek2.V4, deepseek2.GLM5, deepseek2.GLM5Next,

		// Recurrent and convolutional layers.
		qwen35moe.Next, qwen35moe.Dense, qwen35moe.Arch, qwen35moe.Qwen4, kimilinear.Arch, bailingmoe3.Arch,
		mamba2.Arch, nemotronh.Dense, nemotronh.MoE, granite.Hybrid, zamba.V1, zamba.V2,
		lfm2.Dense, lfm2.MoE, lfm2.LFM3,

		// Encoders.
		bert.Arch, bert.Nomic, bert.Jina, bert.MPNet, modernbert.Arch, gemma.Embedding,
	}
}
