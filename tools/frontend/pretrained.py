"""A language model and its tokenizer, from the hub or a folder. No code from there is run."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx

from weftcore.frontend.decoder import Decoder, id_set
from weftcore.frontend.onnx.decoder.files import decoder_file, folder_of, onnx_files
from weftcore.frontend.onnx.decoder.model import OnnxDecoder
from weftcore.frontend.onnx.model_file import model_files
from weftcore.golden.spec.errors import Error

_PYTORCH_WEIGHTS = "*.safetensors", "pytorch_model*.bin"
_TOKENIZER_FILES = "tokenizer", "vocab", "merges", "special_tokens", "added_tokens", "chat_template"


def folder_files(name: str) -> list[str]:
    """Those of a folder, or of an ONNX decoder and its tokenizer, which no output may replace."""
    folder = Path(os.path.expanduser(name))
    if is_onnx(name):
        own = model_files(file := decoder_file(name))
        return [*own, *filter(_is_setting, map(str, folder_of(file).iterdir()))]
    return list(map(str, folder.iterdir())) if name and os.path.isdir(folder) else []


def _is_setting(path: str) -> bool:
    """An ONNX file may lie among the user's own files, such as an earlier report."""
    return Path(path).name.startswith(_TOKENIZER_FILES) or path.endswith("config.json")


def is_onnx(name: str) -> bool:
    """By its suffix. So is a folder with such a file, unless it has PyTorch's weights too."""
    folder = Path(os.path.expanduser(name))
    has_weights = os.path.isdir(folder) and any(any(folder.glob(x)) for x in _PYTORCH_WEIGHTS)
    return (
        bool(name)
        and not has_weights
        and any(x.suffix.lower() == ".onnx" for x in onnx_files(name))
    )


def decoder_of(model: Any) -> Decoder:
    if isinstance(model, Decoder):
        return model
    if isinstance(model, str | os.PathLike | onnx.ModelProto):
        return OnnxDecoder(model)
    # No library is imported only to refuse something else.
    modules = {kind.__module__ for kind in type(model).__mro__}
    if "torch.export.exported_program" in modules:
        from weftcore.frontend.pytorch.exported_decoder import ExportedDecoder

        return ExportedDecoder(model)
    if "transformers.modeling_utils" not in modules:
        raise Error(
            f"{type(model).__name__} is no decoder: generate takes a causal language model of "
            "transformers, or an ONNX decoder with past and present"
        )
    from weftcore.frontend.pytorch.decoder import TransformersDecoder

    return TransformersDecoder(model)


def load_decoder(name: str) -> Decoder:
    """In the type in which it was saved."""
    if is_onnx(name):
        return OnnxDecoder(name)
    from weftcore.frontend.pytorch.decoder import TransformersDecoder

    with _loading(name, "model") as (transformers, source):
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
            raise Error(f"{name}: a {config.model_type} model is no decoder, and generates no text")
        model = _whole_model(name, transformers.AutoModelForCausalLM, source, "auto")
    return TransformersDecoder(model, name)


def load_eager(name: str, dtype: str) -> Any:
    """Any model, as the class that it was saved from, in `dtype` and with eager attention."""
    with _loading(name, "model") as (transformers, source):
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        saved_as = getattr(transformers, (config.architectures or ["AutoModel"])[0])
        return _whole_model(name, saved_as, source, dtype)


def _whole_model(name: str, model_class: Any, source: str, dtype: str) -> Any:
    model, found = model_class.from_pretrained(
        source,
        dtype=dtype,
        attn_implementation="eager",
        trust_remote_code=False,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    # transformers fills weights that are missing, or of another shape, with random numbers.
    if missing := sorted(found["missing_keys"]):
        raise Error(f"{name} is no whole model: it lacks the weights {missing[0]!r}")
    if mismatched := sorted(found["mismatched_keys"]):
        path, saved, needed = mismatched[0]
        raise Error(
            f"{name}: its weights {path!r} are {list(saved)}, and its configuration needs "
            f"{list(needed)}"
        )
    return model


class Tokenizer:
    def __init__(self, name: str) -> None:
        name = str(folder_of(decoder_file(name))) if is_onnx(name) else name
        with _loading(name, "tokenizer") as (transformers, source):
            self._own = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        # With none of its files, transformers makes one that has only the special tokens.
        if len(self._own) <= len(self._own.added_tokens_decoder):
            raise Error(f"{name} has no tokenizer")
        self.end_ids = id_set(self._own.eos_token_id)

    def encode(self, text: str, is_chat: bool) -> list[int]:
        """With `is_chat`, as a user's message, if the model has a template for that."""
        if not text:
            return []
        try:
            text.encode()
        except UnicodeError as error:
            raise Error("the prompt is not valid UTF-8") from error
        if not (is_chat and self._own.chat_template):
            return self._own.encode(text, verbose=False)
        try:
            chat = self._own.apply_chat_template(
                [{"role": "user", "content": text}], add_generation_prompt=True, tokenize=False
            )
        # A template is a program of the model's own, and may raise anything.
        except Exception as error:
            raise Error(f"the chat template fails, and --raw leaves it out: {error}") from error
        return self._own.encode(chat, add_special_tokens=False, verbose=False)

    def continuation(self, prompt: Any, tokens: Sequence[int]) -> str:
        """Decoded after the prompt, since some tokenizers drop a space at the start."""
        before, whole = (
            self._own.decode([*map(int, prompt), *more], clean_up_tokenization_spaces=False)
            for more in ((), tokens)
        )
        return whole[len(before) :]


@contextlib.contextmanager
def _loading(name: str, what: str) -> Iterator[tuple[Any, str]]:
    import transformers

    source = os.path.expanduser(name)
    if os.path.isfile(source):
        raise Error(f"{name} is no ONNX file: give the model's folder, or its name on the hub")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers, source
    except (Error, MemoryError):
        raise
    # Each file format has errors of its own.
    except Exception as error:
        where = "the folder" if os.path.isdir(source) else "no such folder, and the hub"
        reason = str(error).strip().partition("\n")[0]
        raise Error(f"{name}: {where} has no {what} that can be loaded: {reason}") from error
