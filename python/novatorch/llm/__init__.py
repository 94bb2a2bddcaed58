"""Pretrained language models: GPT-2, Llama and Qwen2, from the Hugging Face hub or a folder."""

from novatorch.llm.loading import load
from novatorch.llm.model import LanguageModel
from novatorch.llm.tokenizer import Tokenizer

__all__ = ["LanguageModel", "Tokenizer", "load"]
