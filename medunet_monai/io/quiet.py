"""Keeps the file libraries' remarks off the terminal. For commands only, since it changes the whole process."""

import logging
import warnings

_LIBRARIES = ("pydicom", "highdicom", "PIL")


def silence_file_libraries() -> None:
    """They warn of every value that bends a standard, and quote it, even where it is a patient's name."""
    for library in _LIBRARIES:
        warnings.filterwarnings("ignore", module=rf"{library}(\.|$)")
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)
        logging.getLogger(library).propagate = False  # pydicom sets its own level when it is imported
    # highdicom gives this one in its caller's name.
    warnings.filterwarnings("ignore", message=".*unlikely to represent the intended person name")
