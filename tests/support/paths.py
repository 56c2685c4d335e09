"""The folders of the repository."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "data"
EXAMPLES = ROOT / "examples"
KEPT = ROOT / "tests/kept"
REAL = ROOT.parent / "shared/real"
