"""What the databases hold, and the rows that a client must find in them."""

from runner import Row

# The last key needs two UTF-16 code units for its last character.
TREES = 'tree,height\nash,35\nelm,40\nash,\nérable 🍁,"20,\n""tall"""\n'
ASH: list[Row] = [{"tree": "ash", "height": "35"}, {"tree": "ash", "height": ""}]
ELM: list[Row] = [{"tree": "elm", "height": "40"}]
MAPLE: list[Row] = [{"tree": "érable 🍁", "height": '20,\n"tall"'}]

EVERY_BYTE = bytes(range(256))
SEEDS = f"id,seed,note\n00ff00,{EVERY_BYTE.hex()},full\n00,,empty\n"
FULL_SEED: list[Row] = [{"id": b"\x00\xff\x00", "seed": EVERY_BYTE, "note": "full"}]
EMPTY_SEED: list[Row] = [{"id": b"\x00", "seed": b"", "note": "empty"}]

LINES = "ash\n\ncedar\n"
