"""The `gpucaps` program."""

import gc
import io
import os
import sys

# Most commands run for milliseconds, and garbage collection would take a fifth of that time.
GC_THRESHOLD = 2_000_000


def main() -> None:
    gc.set_threshold(GC_THRESHOLD)
    _replace_closed_streams()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Paths and source lines may hold bytes that are not UTF-8; they pass through unchanged.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    from gpucaps.cli.error_handling import run_with_error_handling
    from gpucaps.cli.fast_path import find_fast_path

    if not (action := find_fast_path(sys.argv[1:])):
        try:
            return run_with_error_handling(_run_click)
        finally:
            gc.freeze()  # skips the collection at exit
    status = 0
    try:
        run_with_error_handling(action)
    except SystemExit as request:
        if not isinstance(request.code, int):
            raise
        status = request.code
    # The output is flushed and nothing is open. Finalizing would take a tenth of the run time.
    os._exit(status)


def _replace_closed_streams() -> None:
    """Open the null device for each standard stream that was closed at start-up."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            # Reading it fails, and the command of `run` does not inherit it.
            descriptor = os.open(os.devnull, os.O_WRONLY)
            setattr(sys, name, os.fdopen(descriptor, mode))


def _run_click() -> None:
    from gpucaps.cli.group import gpucaps

    gpucaps.main(prog_name="gpucaps")


if __name__ == "__main__":
    main()
