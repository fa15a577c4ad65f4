"""Each module reads and writes one vendor's file, and puts its rules in order of precedence.

`fields` holds what several vendors share, and `text` reads the two formats that are plain lists.
"""
