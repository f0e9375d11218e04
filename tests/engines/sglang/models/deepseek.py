from sglang.srt.models.deepseek_v2 import EntryClass

__all__ = ["EntryClass"]
