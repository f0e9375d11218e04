"""Given a package of models, SGLang imports its own hundreds only when it needs another."""

from sglang.srt.models.gemma2 import EntryClass

__all__ = ["EntryClass"]
