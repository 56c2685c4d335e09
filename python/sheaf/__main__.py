"""The `sheaf` command."""

import signal
import sys

from sheaf import _native


def main() -> None:
    # Python's SIGINT handler would not run until the native command returns.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.run_command(sys.argv))


if __name__ == "__main__":
    main()
