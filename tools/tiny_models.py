"""Record what transformers saves and computes for a small random model of each architecture.

A golden file holds the saved config and tensor layout but no weights: those are a hash of the tensor's
name, which the Go tests compute again. Arguments name the models to record; the default is all.
"""

import sys
import tempfile
from pathlib import Path

import checkpoints
import goldens


def main() -> None:
    models = checkpoints.list_models()
    for name in sys.argv[1:] or models:
        with tempfile.TemporaryDirectory() as directory:
            goldens.write_golden(f"transformers/{name}", models[name].record(Path(directory)))


if __name__ == "__main__":
    main()
