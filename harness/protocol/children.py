"""Says where the Python processes that a case starts leave their events.

Each has a folder in `FOLDER` of the case's, whose name starts with its process id. An `Outcome` there is `failed` for
an exception that ended the child with nobody to read of it, and `xfailed` for one that it handed on or logged.
"""

CASE_FOLDER = "TRITON_COMPAT_CASE_FOLDER"  # a variable, which every descendant of a case inherits
STARTUP = "TRITON_COMPAT_STARTUP"  # a variable that names the file which such a Python runs first
CARDS = "TRITON_COMPAT_CARDS"  # a variable: without a GPU, what Python code sees as CUDA_VISIBLE_DEVICES
FOLDER = "children"
LAST_WORDS = "last-words"  # a file in a child's folder, to which `faulthandler` writes
