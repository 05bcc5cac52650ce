// Package parity holds only tests. They check whole models against llama.cpp and transformers, within
// the bounds that docs/accuracy.md states. A test skips if it lacks a setting that it needs:
//
//   - ARCHHOST_TEST_DEVICE is the device to compare with reference. The default is cpu.
//   - ARCHHOST_TEST_PYTHON is Python with numpy, for the random GGUF files. Versions 2.4.6 and 2.5.2
//     write the same bytes, which a checksum guards.
//   - ARCHHOST_TEST_LLAMACPP is the bin directory of llama.cpp b9222, with libllama.so in ../lib.
//   - ARCHHOST_TEST_DOWNLOADS allows downloading the published models. Instead, ARCHHOST_TEST_MODELS
//     may be a directory that holds them by name, such as SmolLM2-135M-Instruct.
//   - ARCHHOST_TEST_EXAMPLES is a directory with gptneox.wasm, where there is no Go.
//   - ARCHHOST_TEST_LONG adds the wide files, perplexity and 13 GB of published models, which take minutes on two cores.
//
// For a GPU machine without Go or a network, build with go test -c and run this in a copy of the checkout:
//
//	ARCHHOST_TEST_DEVICE=cuda ARCHHOST_TEST_PYTHON=python3 ./parity.test -test.v -test.parallel 16
//
// These commands regenerate the golden files in testdata, with the packages in .ci/requirements.txt:
//
//	ARCHHOST_TEST_LONG=1 go test ./host/internal/parity -update -timeout 0  # llamacpp, quantized, real/perplexity-*
//	python tools/tiny_models.py  # transformers
//	python tools/converter_layouts.py LLAMA_CPP_CHECKOUT OUTPUT_DIRECTORY  # converter, from llama.cpp ca6e2e4
//	python tools/real_models.py  # the rest of real; it also needs sentence-transformers
//
// The llama.cpp that computed the logits is conda-forge's build. For the wide qwen3moe, qwen35moe and minicpm files,
// its libggml-cpu.so was replaced by an AVX2 build of the same version, for speed.
package parity
