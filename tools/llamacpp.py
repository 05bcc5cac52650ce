"""Write llama.cpp's logits for token sequences to stdout, as float32, one row for each token.

The structures below are those of llama.h in b9222.
"""

import argparse
import ctypes as c
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

F32, F16 = 0, 1  # ggml_type
LOG_ERROR = 4  # ggml_log_level


def make_fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


class ModelParams(c.Structure):
    _fields_ = make_fields(
        (c.c_void_p, "devices tensor_buft_overrides"),
        (c.c_int32, "n_gpu_layers split_mode main_gpu"),
        (c.c_void_p, "tensor_split progress_callback progress_callback_user_data kv_overrides"),
        (c.c_bool, "vocab_only use_mmap use_direct_io use_mlock check_tensors use_extra_bufts no_host no_alloc"),
    )


class ContextParams(c.Structure):
    _fields_ = make_fields(
        (c.c_int32, "n_ctx n_batch n_ubatch n_seq_max n_rs_seq n_threads n_threads_batch"),
        (c.c_int32, "ctx_type rope_scaling_type pooling_type attention_type flash_attn_type"),
        (c.c_float, "rope_freq_base rope_freq_scale yarn_ext_factor yarn_attn_factor yarn_beta_fast yarn_beta_slow"),
        (c.c_uint32, "yarn_orig_ctx"),
        (c.c_float, "defrag_thold"),
        (c.c_void_p, "cb_eval cb_eval_user_data"),
        (c.c_int32, "type_k type_v"),
        (c.c_void_p, "abort_callback abort_callback_data"),
        (c.c_bool, "embeddings offload_kqv no_perf op_offload swa_full kv_unified"),
        (c.c_void_p, "samplers"),
        (c.c_size_t, "n_samplers"),
    )


class Batch(c.Structure):
    _fields_ = make_fields((c.c_int32, "n_tokens"), (c.c_void_p, "token embd pos n_seq_id seq_id logits"))


def log_errors(level: int, text: bytes, _: int) -> None:
    if level == LOG_ERROR:
        sys.stderr.buffer.write(text)


LOG_CALLBACK = c.CFUNCTYPE(None, c.c_int, c.c_char_p, c.c_void_p)(log_errors)


class Llama:
    """One model with one sequence, on the CPU, without flash attention."""

    def __init__(self, args: argparse.Namespace, output_hidden_states: bool = False) -> None:
        self.library = c.CDLL(str(args.programs.parent / "lib" / "libllama.so"))
        self.call("log_set", None, LOG_CALLBACK, None)
        self.call("backend_init", None)
        model_params = self.call("model_default_params", ModelParams)
        model_params.n_gpu_layers = 0
        self.model = self.call_for_pointer("model_load_from_file", bytes(args.model), model_params)
        params = self.call("context_default_params", ContextParams)
        params.n_ctx = params.n_batch = args.context
        params.n_ubatch = args.ubatch
        params.n_threads = params.n_threads_batch = 1
        params.type_k = params.type_v = F16 if args.f16_kv_cache else F32
        params.flash_attn_type = params.pooling_type = 0
        params.embeddings, params.op_offload = output_hidden_states, False
        self.context = self.call_for_pointer("init_from_model", self.model, params)

    def call(self, name: str, result: Any, *args: Any) -> Any:
        function = self.library["llama_" + name]
        function.restype = result
        return function(*args)

    def call_for_pointer(self, name: str, *args: Any) -> c.c_void_p:
        return c.c_void_p(self.call(name, c.c_void_p, *args) or sys.exit(f"llama_{name} failed"))

    def decode(self, tokens: list[int]) -> None:
        self.call("memory_clear", None, self.call_for_pointer("get_memory", self.context), True)
        ids, output_flags = np.array(tokens, np.int32), np.ones(len(tokens), np.int8)
        batch = Batch(n_tokens=len(ids), token=ids.ctypes.data, logits=output_flags.ctypes.data)
        if self.call("decode", c.c_int32, self.context, batch):
            sys.exit("llama_decode failed")

    def copy_rows(self, getter: str, count: int, row_size: int) -> NDArray[np.float32]:
        return np.ctypeslib.as_array(self.call(getter, c.POINTER(c.c_float), self.context), (count, row_size)).copy()

    def compute_logits(self, tokens: list[int]) -> NDArray[np.float32]:
        self.decode(tokens)
        vocabulary = self.call("vocab_n_tokens", c.c_int32, self.call_for_pointer("model_get_vocab", self.model))
        return self.copy_rows("get_logits", len(tokens), vocabulary)

    def compute_hidden_states(self, tokens: list[int]) -> NDArray[np.float32]:
        """Return each token's hidden state after the output norm."""
        self.decode(tokens)
        return self.copy_rows("get_embeddings", len(tokens), self.call("model_n_embd", c.c_int32, self.model))


def parse_arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("programs", type=Path, help="llama.cpp's bin directory, with libllama.so in ../lib")
    parser.add_argument("model", type=Path)
    parser.add_argument(
        "sequences", type=lambda path: json.loads(Path(path).read_text()), help="a JSON file of lists of ids"
    )
    parser.add_argument("--context", type=int, required=True)
    parser.add_argument("--ubatch", type=int, default=512)
    parser.add_argument("--f16-kv-cache", action="store_true")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments(__doc__)
    llama = Llama(args)
    for tokens in args.sequences:
        sys.stdout.buffer.write(llama.compute_logits(tokens).tobytes())


if __name__ == "__main__":
    main()
