"""Converts a Llama-architecture safetensors checkpoint to 8-bit GGUF."""

import json
from pathlib import Path
from typing import Any, NoReturn

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

from crewmaster.errors import ConfigurationError

__all__ = ["Checkpoint"]

_PRE_TOKENIZERS = {("Digits", "ByteLevel"): "smollm", ("ByteLevel",): "gpt-2"}
_Q8 = gguf.GGMLQuantizationType.Q8_0


class Checkpoint:
    """A model's folder. Raises `ConfigurationError` for what the conversion would get wrong."""

    def __init__(self, folder: Path, name: str) -> None:
        self._folder, self._name = folder, name
        self._config = config = self._json("config.json")
        if config.get("model_type") != "llama":
            self._refuse(f"its architecture is {config.get('model_type')}, not llama")
        self._rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
        if self._rope and self._rope.get("rope_type") != "default":
            self._refuse("it scales its rotary embeddings")
        self._tokenizer = self._json("tokenizer.json")
        self._tokenizer_config = self._json("tokenizer_config.json")
        self._pre_tokenizer = self._known_pre_tokenizer()
        self._template = self._chat_template()
        self._heads: int = config["num_attention_heads"]
        self._kv_heads: int = config.get("num_key_value_heads") or self._heads

    def write_gguf(self, target: Path) -> None:
        files = sorted(self._folder.glob("model*.safetensors"))
        if not files:
            self._refuse("it has no model.safetensors")
        writer = gguf.GGUFWriter(target, "llama", use_temp_file=True)
        try:
            self._add_dimensions(writer)
            self._add_vocabulary(writer)
            for file in files:
                self._add_weights(writer, file)
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
        finally:
            writer.close()

    def _add_dimensions(self, writer: gguf.GGUFWriter) -> None:
        config = self._config
        head_size = config.get("head_dim") or config["hidden_size"] // self._heads
        writer.add_name(self._name)
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_head_count(self._heads)
        writer.add_head_count_kv(self._kv_heads)
        writer.add_key_length(head_size)
        writer.add_value_length(head_size)
        writer.add_rope_dimension_count(head_size)
        writer.add_rope_freq_base({"rope_theta": 10_000, **config, **self._rope}["rope_theta"])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    def _add_vocabulary(self, writer: gguf.GGUFWriter) -> None:
        model, size = self._tokenizer["model"], self._config["vocab_size"]
        tokens, kinds = [f"[PAD{n}]" for n in range(size)], [gguf.TokenType.UNUSED] * size
        for text, number in model["vocab"].items():
            tokens[number], kinds[number] = text, gguf.TokenType.NORMAL
        for added in self._tokenizer.get("added_tokens", ()):
            kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
            tokens[added["id"]], kinds[added["id"]] = added["content"], kind
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(self._pre_tokenizer)
        writer.add_token_list(tokens)
        writer.add_token_types(kinds)
        writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in model["merges"]])
        for key, add in (("bos", writer.add_bos_token_id), ("eos", writer.add_eos_token_id)):
            if token := self._tokenizer_config.get(f"{key}_token"):
                add(tokens.index(token if isinstance(token, str) else token["content"]))
        writer.add_add_bos_token(bool(self._tokenizer_config.get("add_bos_token")))
        writer.add_chat_template(self._template)

    def _add_weights(self, writer: gguf.GGUFWriter, file: Path) -> None:
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, self._config["num_hidden_layers"])
        with SafetensorsLocal(file) as tensors:
            for source, tensor in tensors.items():
                if source.endswith(".inv_freq"):  # derived, not learned
                    continue
                name = names.get_name(source, try_suffixes=(".weight", ".bias"))
                if name is None:
                    self._refuse(f"it has the unknown tensor {source}")
                values = self._floats(tensor)
                if ".attn_q." in name or ".attn_k." in name:
                    values = _interleave(values, self._heads if "_q." in name else self._kv_heads)
                if values.ndim == 2 and values.shape[1] % gguf.GGML_QUANT_SIZES[_Q8][0] == 0:
                    writer.add_tensor(name, gguf.quantize(values, _Q8), raw_dtype=_Q8)
                else:
                    writer.add_tensor(name, values)

    def _floats(self, tensor: LocalTensor) -> NDArray[np.float32]:
        raw = np.asarray(tensor.mmap_bytes())
        if tensor.dtype == "BF16":  # the upper half of a float32; NumPy has no such type
            return (raw.view("<u2").astype(np.uint32) << 16).view(np.float32).reshape(tensor.shape)
        if tensor.dtype not in ("F16", "F32"):
            self._refuse(f"its weights are {tensor.dtype}")
        stored = "<f2" if tensor.dtype == "F16" else "<f4"
        return raw.view(stored).astype(np.float32).reshape(tensor.shape)

    def _known_pre_tokenizer(self) -> str:
        whole = self._tokenizer.get("pre_tokenizer") or {}
        steps = tuple(step.get("type", "") for step in whole.get("pretokenizers", [whole]))
        if steps not in _PRE_TOKENIZERS:
            self._refuse("its tokenizer is not of the GPT-2 or SmolLM kind")
        return _PRE_TOKENIZERS[steps]

    def _chat_template(self) -> str:
        if (file := self._folder / "chat_template.jinja").exists():
            return file.read_text(encoding="utf-8")
        template = self._tokenizer_config.get("chat_template")
        if not isinstance(template, str):
            self._refuse("it has no chat template, so it is no instruction-tuned model")
        return template

    def _json(self, file: str) -> Any:
        if not (self._folder / file).exists():
            self._refuse(f"it has no {file}")
        return json.loads((self._folder / file).read_bytes())

    def _refuse(self, reason: str) -> NoReturn:
        raise ConfigurationError(
            f"{self._name} cannot be converted: {reason}. Name a GGUF build of a model, as "
            "local:OWNER/REPO/FILE.gguf."
        )


def _interleave(values: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """Checkpoints keep a head's rotary pairs in two halves; llama.cpp wants them side by side."""
    rows = np.arange(len(values)).reshape(heads, 2, -1).transpose(0, 2, 1).ravel()
    return values[rows]
