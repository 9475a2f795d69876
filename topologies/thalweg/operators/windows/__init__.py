"""The window operators. A kind of window decides which rows belong together; a fold, what is computed of them.

Each step has one store. Its sections 0 to 7 belong to the kind of window, and those from 8 up to the fold.
"""
