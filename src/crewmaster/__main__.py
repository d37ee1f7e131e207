"""The ``crewmaster`` command, which hands over to the crewmaster-cli distribution."""

import importlib
import importlib.util
import sys


def main() -> int:
    if importlib.util.find_spec("crewmaster_cli") is None:
        from crewmaster.plugins.catalog import install_command

        advice = f"Install it with: {install_command('standard')}"
        print(f"The command line is not installed. {advice}", file=sys.stderr)
        return 2
    return int(importlib.import_module("crewmaster_cli").main())


if __name__ == "__main__":
    sys.exit(main())
