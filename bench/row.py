"""One line of a table: the inputs, and those who race on them."""

from dataclasses import dataclass

from batch import Batch, Contender
from with_kiln import Kiln


@dataclass
class Row:
    name: str
    batch: Batch
    kiln: Kiln
    peers: dict[str, Contender]
    """A peer with several back ends has an entry "PEER (BACK END)" for each. The fastest counts."""
    bound_by_memory: bool = False
    interrupted: bool = False
    """A tiny kernel of PyTorch's goes before each layer, and lets no call start early."""
