"""Pretrained language models, from the Hugging Face hub or a folder, and their engine."""

from novatorch.llm.engine import Engine
from novatorch.llm.loading import load
from novatorch.llm.model import LanguageModel
from novatorch.llm.request import Request, Sampling
from novatorch.llm.tokenizer import Tokenizer

__all__ = ["Engine", "LanguageModel", "Request", "Sampling", "Tokenizer", "load"]
